"""Measure the radiomics engine: its values and speed beside PyRadiomics, IBSI's phantom, compiling, and scaling.

    python benchmarks/radiomics_engine.py parity busi/cases.csv breast_usg/cases.csv
    python benchmarks/radiomics_engine.py volumes sts_mr/cases.csv --params exampleMR_3mm.yaml exampleCT.yaml
    python benchmarks/radiomics_engine.py ibsi ibsi/
    python benchmarks/radiomics_engine.py ibsi-ct ibsi_ct/
    python benchmarks/radiomics_engine.py compile
    python benchmarks/radiomics_engine.py scaling busi/cases.csv

`parity` takes each lesion once, and deals the binnings and spacings across the lesions in turn. It times both
engines in CPU time on one thread, from pixels in memory, with PyRadiomics's diagnostics off. `volumes` does the same
for volumes and parameter files, and lets PyRadiomics read both itself. `scaling` needs Linux and two idle cores.
"""

import argparse
import csv
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from threadpoolctl import threadpool_limits

from sonocad.cohort import Case, read_cohort
from sonocad.images import load_image, load_mask, load_volume
from sonocad.radiomics import Settings, extract
from sonocad.radiomics.cases import load_row, plan_row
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

# For each class: words of IBSI's family, and IBSI's features in their order under our names.
# A dash is a feature that PyRadiomics does not have.
IBSI = {
    "shape": (
        "morpholog",
        """MeshVolume VoxelVolume SurfaceArea SurfaceVolumeRatio Compactness1 Compactness2 SphericalDisproportion
        Sphericity - - Maximum3DDiameter MajorAxisLength MinorAxisLength LeastAxisLength Elongation Flatness""",
    ),
    "glcm": (
        "co-occurrence",
        """MaximumProbability JointAverage SumSquares JointEntropy DifferenceAverage DifferenceVariance
        DifferenceEntropy SumAverage ClusterTendency SumEntropy JointEnergy Contrast DifferenceAverage Id Idn Idm Idmn
        InverseVariance Correlation Autocorrelation ClusterTendency ClusterShade ClusterProminence Imc1 Imc2""",
    ),
    "glrlm": (
        "run length",
        """ShortRunEmphasis LongRunEmphasis LowGrayLevelRunEmphasis HighGrayLevelRunEmphasis
        ShortRunLowGrayLevelEmphasis ShortRunHighGrayLevelEmphasis LongRunLowGrayLevelEmphasis
        LongRunHighGrayLevelEmphasis GrayLevelNonUniformity GrayLevelNonUniformityNormalized RunLengthNonUniformity
        RunLengthNonUniformityNormalized RunPercentage GrayLevelVariance RunVariance RunEntropy""",
    ),
    "glszm": (
        "size zone",
        """SmallAreaEmphasis LargeAreaEmphasis LowGrayLevelZoneEmphasis HighGrayLevelZoneEmphasis
        SmallAreaLowGrayLevelEmphasis SmallAreaHighGrayLevelEmphasis LargeAreaLowGrayLevelEmphasis
        LargeAreaHighGrayLevelEmphasis GrayLevelNonUniformity GrayLevelNonUniformityNormalized SizeZoneNonUniformity
        SizeZoneNonUniformityNormalized ZonePercentage GrayLevelVariance ZoneVariance ZoneEntropy""",
    ),
    "ngtdm": ("grey tone", "Coarseness Contrast Busyness Complexity Strength"),
    "gldm": (
        "level dependence",
        """SmallDependenceEmphasis LargeDependenceEmphasis LowGrayLevelEmphasis HighGrayLevelEmphasis
        SmallDependenceLowGrayLevelEmphasis SmallDependenceHighGrayLevelEmphasis LargeDependenceLowGrayLevelEmphasis
        LargeDependenceHighGrayLevelEmphasis GrayLevelNonUniformity - DependenceNonUniformity
        DependenceNonUniformityNormalized - GrayLevelVariance DependenceVariance DependenceEntropy -""",
    ),
    "firstorder": (
        "statistic",
        """Mean Variance Skewness Kurtosis Median Minimum 10Percentile 90Percentile Maximum InterquartileRange Range
        MeanAbsoluteDeviation RobustMeanAbsoluteDeviation - - - Energy RootMeanSquared""",
    ),
}
# IBSI's configurations for its CT phantom, as far as PyRadiomics's settings can state them.
LINEAR = {"interpolator": "sitkLinear"}
IBSI_CT: dict[str, dict[str, Any]] = {
    "A": {"force_2d": True, "resegment_range": [-500, 400]},
    "B": {"force_2d": True, "resegment_range": [-500, 400], "resample": [0, 2, 2], "bin_count": 32, **LINEAR},
    "C": {"resegment_range": [-1000, 400], "resample": 2, **LINEAR},
    "D": {"resegment_range": [-3, 3], "resegment_mode": "sigma", "resample": 2, "bin_count": 32, **LINEAR},
    "E": {"resegment_range": [-1000, 400], "resample": 2, "bin_count": 32},
}


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def lesions(tables: list[Path], every: int) -> Iterator[tuple[Case, np.ndarray, np.ndarray]]:
    for case in [case for table in tables for case in read_cohort(table).cases][::every]:
        image = load_image(case.image).pixels[0].astype(float)
        if (mask := load_mask(case.masks, image.shape)).any():
            yield case, image, mask


def differences(found: dict[str, float], expected: dict[str, Any], where: str) -> list[float]:
    """The relative difference of each value. The first few that are too large are printed."""
    errors = {
        name: 0.0 if value == expected[name] else abs(value - expected[name]) / abs(expected[name])
        for name, value in found.items()
    }
    for name in islice((name for name, error in errors.items() if not error <= 1e-6), 5):
        print(f"{where}: {name} is {found[name]!r}, not {float(expected[name])!r}", flush=True)
    return list(errors.values())


def summarise(errors: list[float]) -> None:
    close = [error for error in errors if error <= 1e-6]
    print(f"{len(errors):,} values, {len(errors) - len(close)} off by more than a relative 1e-6")
    print(f"The worst of the others: {max(close):.1e}")


def volumes(tables: list[Path], params: list[Path], only: list[str], memory: bool) -> None:
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    noise = np.random.default_rng(0).normal(size=(8, 8, 8))
    extract(noise, noise > -1, Settings(filters=FILTERS["all"]))  # compiling and imports are measured apart
    errors: list[float] = []
    print("| Volume | Voxels in the mask | Settings | Ours, s | PyRadiomics, s | Ratio |", "Arrays, MB |" * memory)
    for case in (case for table in tables for case in read_cohort(table).cases):
        for file in params if not only or any(part in case.name for part in only) else ():
            settings = Settings.from_parameter_file(file)
            image, mask, spacing, placement = load_row(case, plan_row(case, settings))
            ours = partial(extract, image, mask, settings, spacing=spacing, placement=placement)
            reference = RadiomicsFeatureExtractor(str(file))
            reference.addProvenance(False)
            theirs = partial(reference.execute, sitk.ReadImage(case.image), sitk.ReadImage(case.masks[0]))
            (found, our_time), (expected, their_time) = timed(ours), timed(theirs)
            assert list(found) == list(expected)
            errors += differences(found, expected, f"{case.image.name}, {file.stem}")
            figures = f"{our_time:.3f} | {their_time:.2f} | {their_time / our_time:.1f} |"
            if memory:
                tracemalloc.start()
                ours()
                figures += f" {tracemalloc.get_traced_memory()[1] / 1e6:.0f} |"
                tracemalloc.stop()
            print(f"| {case.image.name} | {mask.sum():,} | {file.stem} | {figures}", flush=True)
    summarise(errors)


def parity(tables: list[Path], every: int) -> None:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    times: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    errors: list[float] = []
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
        errors += differences(found, expected, f"{case.name}, {binning}, {spacing}")
    summarise(errors)
    print("| Lesions | Images | n | Ours, median ms | PyRadiomics | Ratio: median | lowest | of the totals |")
    for (group, kind), pairs in sorted(times.items()):
        our, their = np.array(pairs).T * 1000
        print(
            f"| {group} | {kind} | {len(pairs)} | {np.median(our):.1f} | {np.median(their):.0f} "
            f"| {np.median(their / our):.1f} | {min(their / our):.1f} | {their.sum() / our.sum():.1f} |"
        )


Table = list[tuple[str, float, float, float]]
"""Our name, our value, IBSI's value and its tolerance."""


def ibsi_rows(file: Path, aggregation: str, found: dict[str, float], classes: Collection[str]) -> Table:
    """IBSI's values of one aggregation, such as `3D, merged`, beside ours. IBSI's kurtosis is the excess.

    The digital phantom's values are exact, so where IBSI lists no tolerance it is half of the last digit printed.
    """
    with file.open(encoding="utf-8-sig") as stream:
        reference = list(csv.DictReader(stream))
    table = []
    for group in classes:
        family, names = IBSI[group]
        own = {"glcm": aggregation, "glrlm": aggregation, "shape": "", "firstorder": ""}.get(
            group, aggregation.split(",")[0]
        )
        rows = [
            row
            for row in reference
            if family in row["family"].lower()
            and own == row.get("aggregation", "".join(re.findall(r"\((.*)\)", row["family"])))
        ]
        for name, row in zip(names.split(), rows, strict=False):
            printed = row.get("value") or row.get("reference value")
            if name != "-" and printed:
                value, expected = found[f"original_{group}_{name}"] - 3 * (name == "Kurtosis"), float(printed)
                half_digit = 0.5 * 10 ** (np.floor(np.log10(abs(expected) or 1)) - 2)
                table.append((f"{group}_{name}", value, expected, float(row["tolerance"] or 0) or half_digit))
    return table


def resample_as_ibsi(image: np.ndarray, mask: np.ndarray, spacing: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    """Unlike PyRadiomics, IBSI aligns the grids' centres, interpolates the mask linearly, and rounds CT values."""
    old = np.array(spacing)
    new = np.where(options["resample"], options["resample"], old)
    size = np.ceil(image.shape * old / new).astype(int)
    offset = (np.subtract(image.shape, 1) - new / old * (size - 1)) / 2
    move = partial(ndimage.affine_transform, matrix=new / old, offset=offset, output_shape=tuple(size), mode="nearest")
    image = move(image.astype(float), order=1 if "interpolator" in options else 3).round()
    return image, move(mask.astype(float), order=1).round(6) >= 0.5, tuple(new)


def ibsi_volume(folder: Path, file: Path, options: dict[str, Any], *, own_grid: bool = False) -> Table:
    """Under force_2d, PyRadiomics's matrices are IBSI's 2.5D ones. A weight of 1 merges the directions."""
    case = Case(name="", where="", image=folder / "phantom.nii.gz", masks=(folder / "mask.nii.gz",))
    image, mask, spacing, placement = load_row(case, plan_row(case, Settings()))
    if own_grid:
        image, mask, spacing = resample_as_ibsi(image, mask, spacing, options)
        if file.stem.endswith("E"):  # it removes outliers after the range, and a parameter file can do only one
            values = image[mask & (image >= -1000) & (image <= 400)]
            limits = np.clip(values.mean() + np.array([-3, 3]) * values.std(), -1000, 400)
            options = options | {"resegment_range": limits.tolist()}
    averaged, merged = (
        ("2.5D, direction-merged", "2.5D, merged") if "force_2d" in options else ("3D, averaged", "3D, merged")
    )
    shapes = [f"shape_{name}" for name in IBSI["shape"][1].split() if name != "-"]
    table = []
    for aggregation, classes, more in (
        (averaged, list(IBSI), {"features": shapes}),
        (merged, ["glcm", "glrlm"], {"weighting_norm": "no_weighting"}),
    ):
        settings = Settings(classes=classes, **options, **more)
        table += ibsi_rows(
            file, aggregation, extract(image, mask, settings, spacing=spacing, placement=placement), classes
        )
    return table


def ibsi_table(folder: Path) -> Table:
    """The digital phantom in 3D, in 2.5D, and in 2D with the mean over its slices."""
    file = folder / "reference_values.csv"
    image, mask = load_volume(folder / "phantom.nii.gz").pixels[0], load_volume(folder / "mask.nii.gz").pixels[0] > 0
    slices = [extract(*pair, Settings(bin_width=1), spacing=(2, 2)) for pair in zip(image, mask, strict=True)]
    means = {name: float(np.mean([one[name] for one in slices])) for name in slices[0]}
    textures = [name for name in IBSI if name not in ("shape", "firstorder")]
    within_slices = ibsi_volume(folder, file, {"bin_width": 1, "force_2d": True})
    return [
        *ibsi_volume(folder, file, {"bin_width": 1}),
        *(row for row in within_slices if row[0].split("_")[0] in textures),
        *ibsi_rows(file, "2D, averaged", means, textures),
    ]


def show_ibsi(title: str, table: Table) -> None:
    outside = [row for row in table if abs(row[1] - row[2]) > row[3]]
    print(f"{title}: {len(table) - len(outside)} of {len(table)} values are within the tolerance")
    for name, value, expected, tolerance in outside:
        print(f"{name}: {value:.4g}, against {expected:g} ± {tolerance:g}")


def ibsi(folder: Path) -> None:
    show_ibsi("Digital phantom", ibsi_table(folder))


def ibsi_ct(folder: Path) -> None:
    for name, options in IBSI_CT.items():
        measure = partial(ibsi_volume, folder, folder / f"reference_values_config_{name}.csv", options)
        show_ibsi(f"Configuration {name}", measure())
        if "resample" in options:
            show_ibsi(f"Configuration {name}, resampled beforehand as IBSI does", measure(own_grid=True))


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
    command = commands.add_parser("volumes")
    command.add_argument("tables", type=Path, nargs="+")
    command.add_argument("--params", type=Path, nargs="+", required=True)
    command.add_argument("--only", nargs="+", default=[], help="parts of the names of the images to take")
    command.add_argument("--memory", action="store_true", help="run again to find the peak of NumPy's arrays")
    command.set_defaults(run=volumes)
    for name, run in ("ibsi", ibsi), ("ibsi-ct", ibsi_ct):
        command = commands.add_parser(name)
        command.add_argument("folder", type=Path)
        command.set_defaults(run=run)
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
