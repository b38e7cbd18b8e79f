"""Time and memory at one and ten times BUSI's size: python scripts/benchmark_scale.py BUSI WORK [predict] [train]

The larger table lists each scan ten times, under ten patients. Every row is read and worked on by itself, except that
`generalist` finds the backbone's features of a repeated view in its cache. A first run fills that cache for both sizes.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

# Epochs cost time in proportion, and no memory.
_SHORT = "--set=finder_epochs=1", "--set=refiner_epochs=1"


def write_table(busi: Path, work: Path, times: int) -> Path:
    """One patient in twenty is tested, so that training holds nearly all rows, as a final model does."""
    with (busi / "cases.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    tested = sorted({row["patient"] for row in rows})[::20]
    with (path := work / f"{times}.csv").open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["image", "mask", "label", "patient", "fold"])
        for copy in range(times):
            for row in rows:
                masks = "|".join(str(busi / name) for name in row["mask"].split("|"))
                fold = int(row["patient"] not in tested)
                writer.writerow([busi / row["image"], masks, row["label"], f"{row['patient']}-{copy}", fold])
    return path


def measure(*arguments: str | Path, output: Path) -> tuple[float, float]:
    """CPU seconds and peak gigabytes of one command."""
    child = subprocess.Popen([sys.executable, "-m", "sonocad", *arguments, "-o", output], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"sonocad {arguments[0]} failed.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def at_both_sizes(title: str, job: Callable[[int], tuple[float, float]]) -> None:
    first = None
    for times in 1, 10:
        seconds, peak = job(times)
        first = first or seconds
        print(f"{title}, {times} x: {seconds:.0f} s of CPU ({seconds / first:.1f} x), {peak:.2f} GB", flush=True)


def predict(busi: Path, work: Path) -> None:
    model, output = work / "gss", work / "predictions"
    if not model.is_dir():
        measure("train", "gss", write_table(busi, work, 1), "--folds=0", "--set=epochs=2", output=model)
    at_both_sizes(
        "predict with gss",
        lambda n: measure("predict", model, write_table(busi, work, n), "--overwrite", output=output),
    )
    shutil.rmtree(output)


def train(busi: Path, work: Path) -> None:
    def job(times: int) -> tuple[float, float]:
        options = "--folds=0", "--overwrite", *_SHORT
        return measure("train", "generalist", write_table(busi, work, times), *options, output=work / "generalist")

    job(1)
    at_both_sizes("train generalist", job)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (predict, train)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("busi", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.parts:
        parts[chosen](arguments.busi.resolve(), arguments.work.resolve())
