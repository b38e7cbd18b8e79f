"""Time and memory at one and ten times BUSI's size: python benchmarks/scale.py BUSI WORK JOB ...

A job is predict:MODEL or train:BUNDLE.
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
_SHORT = {
    "generalist": ["finder_epochs=1", "refiner_epochs=1"],
    "gss": ["epochs=2"],
    "breast": ["epochs=1"],
    "salivary_tumor": ["head_epochs=1", "epochs=1"],
    "synovitis": ["detector_epochs=1", "epochs=1"],
}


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


def predict(busi: Path, work: Path, model: str) -> None:
    output = work / "predictions"
    at_both_sizes(
        f"predict with {model}",
        lambda times: measure("predict", model, write_table(busi, work, times), "--overwrite", output=output),
    )
    shutil.rmtree(output)


def train(busi: Path, work: Path, bundle: str) -> None:
    def job(times: int) -> tuple[float, float]:
        options = "--folds=0", "--overwrite", *(f"--set={setting}" for setting in _SHORT[bundle])
        return measure("train", bundle, write_table(busi, work, times), *options, output=work / bundle)

    if bundle == "generalist":
        job(1)
    at_both_sizes(f"train {bundle}", job)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("busi", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("jobs", nargs="+")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.jobs:
        command, _, name = chosen.partition(":")
        {"predict": predict, "train": train}[command](arguments.busi.resolve(), arguments.work.resolve(), name)
