"""Measure the radiomics engine: its values and speed beside PyRadiomics, IBSI's phantom, compiling, and scaling.

    python benchmarks/radiomics_engine.py parity busi/cases.csv breast_usg/cases.csv
    python benchmarks/radiomics_engine.py ibsi ibsi/
    python benchmarks/radiomics_engine.py compile
    python benchmarks/radiomics_engine.py scaling busi/cases.csv

`parity` takes each lesion once, and deals the binnings and spacings across the lesions in turn. It times both
engines in CPU time on one thread, from pixels in memory, with PyRadiomics's diagnostics off. `scaling` needs Linux
and two idle cores.
"""

import argparse
import csv
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from sonocad.cohort import Case, read_cohort
from sonocad.images import load_image, load_mask, load_volume
from sonocad.radiomics import Settings, extract
from sonocad.radiomics.itk import to_itk
from sonocad.radiomics.reference import extractor

BINNINGS: list[dict[str, Any]] = [
    {"bin_width": 25},
    {"bin_width": 10},
    {"bin_width": 32},
    {"bin_width": 6.5},
    {"bin_count": 32},
]
SPACINGS = [(1.0, 1.0), (0.3, 0.7), (0.11, 0.08)]
FILTERS = {"original": (), "all": ("log", "wavelet")}

# For each class: words of IBSI's family, its aggregation, and IBSI's features in their order under our names.
# A dash is a feature that PyRadiomics does not have.
IBSI = {
    "glcm": (
        "co-occurrence",
        "2D, averaged",
        """MaximumProbability JointAverage SumSquares JointEntropy DifferenceAverage DifferenceVariance
        DifferenceEntropy SumAverage ClusterTendency SumEntropy JointEnergy Contrast DifferenceAverage Id Idn Idm Idmn
        InverseVariance Correlation Autocorrelation ClusterTendency ClusterShade ClusterProminence Imc1 Imc2""",
    ),
    "glrlm": (
        "run length",
        "2D, averaged",
        """ShortRunEmphasis LongRunEmphasis LowGrayLevelRunEmphasis HighGrayLevelRunEmphasis
        ShortRunLowGrayLevelEmphasis ShortRunHighGrayLevelEmphasis LongRunLowGrayLevelEmphasis
        LongRunHighGrayLevelEmphasis GrayLevelNonUniformity GrayLevelNonUniformityNormalized RunLengthNonUniformity
        RunLengthNonUniformityNormalized RunPercentage GrayLevelVariance RunVariance RunEntropy""",
    ),
    "glszm": (
        "size zone",
        "2D",
        """SmallAreaEmphasis LargeAreaEmphasis LowGrayLevelZoneEmphasis HighGrayLevelZoneEmphasis
        SmallAreaLowGrayLevelEmphasis SmallAreaHighGrayLevelEmphasis LargeAreaLowGrayLevelEmphasis
        LargeAreaHighGrayLevelEmphasis GrayLevelNonUniformity GrayLevelNonUniformityNormalized SizeZoneNonUniformity
        SizeZoneNonUniformityNormalized ZonePercentage GrayLevelVariance ZoneVariance ZoneEntropy""",
    ),
    "ngtdm": ("grey tone", "2D", "Coarseness Contrast Busyness Complexity Strength"),
    "gldm": (
        "level dependence",
        "2D",
        """SmallDependenceEmphasis LargeDependenceEmphasis LowGrayLevelEmphasis HighGrayLevelEmphasis
        SmallDependenceLowGrayLevelEmphasis SmallDependenceHighGrayLevelEmphasis LargeDependenceLowGrayLevelEmphasis
        LargeDependenceHighGrayLevelEmphasis GrayLevelNonUniformity - DependenceNonUniformity
        DependenceNonUniformityNormalized - GrayLevelVariance DependenceVariance DependenceEntropy -""",
    ),
    "firstorder": (
        "based statistical",
        "",
        """Mean Variance Skewness Kurtosis Median Minimum 10Percentile 90Percentile Maximum InterquartileRange Range
        MeanAbsoluteDeviation RobustMeanAbsoluteDeviation - - - Energy RootMeanSquared""",
    ),
}


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def lesions(tables: list[Path], every: int) -> Iterator[tuple[Case, np.ndarray, np.ndarray]]:
    for case in [case for table in tables for case in read_cohort(table).cases][::every]:
        image = load_image(case.image).pixels[0].astype(float)
        if (mask := load_mask(case.masks, image.shape)).any():
            yield case, image, mask


def parity(tables: list[Path], every: int) -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    times: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    values = misses = 0
    worst = (0.0, "")
    for number, (case, image, mask) in enumerate(lesions(tables, every)):
        binning, spacing = BINNINGS[number % len(BINNINGS)], SPACINGS[number % len(SPACINGS)]
        for kind, filters in FILTERS.items():
            settings = Settings(filters=filters, **binning)
            ours = partial(extract, image, mask, settings, spacing=spacing)
            itk = to_itk(image, spacing), to_itk(mask.astype(np.uint8), spacing)
            theirs = partial(extractor(settings, 2).execute, *itk)
            if number == 0:
                ours(), theirs()  # compiling and imports are measured apart
            (found, our_time), (expected, their_time) = timed(ours), timed(theirs)
            assert list(found) == list(expected)
            for group in "every lesion", " ".join(map(str, *binning.items())), f"spacing {spacing}":
                times[group, kind].append((our_time, their_time))
        for name, value in found.items():
            error = 0.0 if value == expected[name] else abs(value - expected[name]) / abs(expected[name])
            values += 1
            if error <= 1e-6:
                worst = max(worst, (error, name))
            else:
                misses += 1
                print(
                    f"{case.name}, {binning}, {spacing}: {name} is {value!r}, not {float(expected[name])!r}", flush=True
                )
    print(f"{number + 1} lesions, {values:,} values, {misses} off by more than a relative 1e-6")
    print(f"The worst of the others: {worst[0]:.1e}, {worst[1]}")
    print("| Lesions | Images | n | Ours, median ms | PyRadiomics | Ratio: median | lowest | of the totals |")
    for (group, kind), pairs in sorted(times.items()):
        our, their = np.array(pairs).T * 1000
        print(
            f"| {group} | {kind} | {len(pairs)} | {np.median(our):.1f} | {np.median(their):.0f} "
            f"| {np.median(their / our):.1f} | {min(their / our):.1f} | {their.sum() / our.sum():.1f} |"
        )


def ibsi_table(folder: Path) -> list[tuple[str, float, float, float]]:
    """Each of IBSI's values that we have a feature for: our name, our value, IBSI's, and the tolerance.

    The phantom's values are exact, so where IBSI lists no tolerance it is half of the last digit printed.
    """
    image, mask = load_volume(folder / "phantom.nii.gz").pixels[0], load_volume(folder / "mask.nii.gz").pixels[0] > 0
    settings = Settings(bin_width=1)
    slices = [extract(*pair, settings, spacing=(2, 2)) for pair in zip(image, mask, strict=True)]
    # IBSI gives first-order values only for the whole volume. They ignore position, so its slices are laid in a row.
    whole = extract(np.hstack(list(image)), np.hstack(list(mask)), settings)
    with (folder / "reference_values.csv").open(encoding="utf-8") as stream:
        reference = list(csv.DictReader(stream))
    pairs = [
        (f"{group}_{name}", row)
        for group, (family, aggregation, names) in IBSI.items()
        for name, row in zip(
            names.split(),
            (row for row in reference if family in row["family"] and row["aggregation"] == aggregation),
            strict=True,
        )
        if name != "-"
    ]
    histogram = {"TLU2": "firstorder_Entropy", "BJ5W": "firstorder_Uniformity"}
    pairs += [(histogram[row["ibsi_id"]], row) for row in reference if row["ibsi_id"] in histogram]
    table = []
    for name, row in pairs:
        sources = [whole] if name.startswith("firstorder") else slices
        value, expected = float(np.mean([source[f"original_{name}"] for source in sources])), float(row["value"])
        half_digit = 0.5 * 10 ** (np.floor(np.log10(abs(expected))) - 2)
        table.append((name, value, expected, float(row["tolerance"] or half_digit)))
    return table


def ibsi(folder: Path) -> None:
    table = ibsi_table(folder)
    outside = [row for row in table if abs(row[1] - row[2]) > row[3]]
    print(f"{len(table) - len(outside)} of {len(table)} values are within the tolerance")
    for name, value, expected, tolerance in outside:
        print(f"{name}: {value:.4g}, against {expected:g} ± {tolerance:g}")


def compile_time() -> None:
    script = """
import time, numpy as np, pywt, SimpleITK
from sonocad.radiomics import Settings, extract
image, start = np.random.default_rng(0).integers(0, 256, (64, 64)), time.process_time()
extract(image, image > 9, Settings(filters=["log", "wavelet"]))
print(f"{time.process_time() - start:.2f} s of CPU time")
"""
    with tempfile.TemporaryDirectory() as cache:
        for label in "First call, empty cache", "First call of a later process":
            print(label, end=": ", flush=True)
            subprocess.run([sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)


def tree_memory(pid: int) -> int:
    """Kilobytes of a process and its children, with shared pages counted once."""
    with suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        return own + sum(map(tree_memory, map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())))
    return 0


def run_features(table: Path, cores: list[int], options: list[str]) -> tuple[float, float]:
    """The command's wall time in seconds, start-up included, and its peak memory in MB."""
    output = table.with_name("features.csv")
    command = [sys.executable, "-m", "sonocad", "features", table, "-o", output, "--overwrite", *options]
    start, peak = time.perf_counter(), 0
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)]
    with subprocess.Popen(pinned, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, tree_memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    assert process.returncode in (0, 1)
    return time.perf_counter() - start, peak / 1024


def scaling(table: Path, sizes: list[int], filters: str) -> None:
    """Longer tables repeat the cohort. Only the last file is cached, so every row is decoded again."""
    cases, cores = read_cohort(table).cases, sorted(os.sched_getaffinity(0))[:2]
    print(f"| Images | 1 core, s | {len(cores)} cores, s | Speed-up | 1 core, MB | {len(cores)} cores, MB |")
    with tempfile.TemporaryDirectory() as folder:
        for number, size in enumerate([8, *sizes]):
            with (path := Path(folder) / "table.csv").open("w", newline="", encoding="utf-8") as stream:
                rows = [(c.image.resolve(), "|".join(str(mask.resolve()) for mask in c.masks)) for c in cases]
                csv.writer(stream).writerows([("image", "mask"), *islice(cycle(rows), size)])
            (one, small), (two, large) = (run_features(path, use, ["--filters", filters]) for use in (cores[:1], cores))
            if number:  # the first fills the cache of compiled kernels
                print(f"| {size} | {one:.1f} | {two:.1f} | {one / two:.2f} | {small:.0f} | {large:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("parity")
    command.add_argument("tables", type=Path, nargs="+")
    command.add_argument("--every", type=int, default=1, help="take only every n-th row")
    command.set_defaults(run=parity)
    command = commands.add_parser("ibsi")
    command.add_argument("folder", type=Path)
    command.set_defaults(run=ibsi)
    commands.add_parser("compile").set_defaults(run=compile_time)
    command = commands.add_parser("scaling")
    command.add_argument("table", type=Path)
    command.add_argument("--sizes", type=int, nargs="+", default=[780, 7800])
    command.add_argument("--filters", default="")
    command.set_defaults(run=scaling)
    arguments = vars(parser.parse_args())
    logging.disable(logging.WARNING)
    with threadpool_limits(1):
        arguments.pop("run")(**arguments)


if __name__ == "__main__":
    main()
