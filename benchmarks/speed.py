"""Time this version beside release 0.1.0: python benchmarks/speed.py DATA WORK RELEASE [JOB ...] [--avx2]

RELEASE is a checkout of commit dbd2b57. Both sides run in this Python, as new processes on one thread, and the figure
is CPU time. Both predict with the release's own `breast-lesion`.
Each measurement is kept in WORK, so the benchmark resumes; delete a side's folder to measure it again.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
JOBS = ("one", "predict", "check", "train")


def arguments(job: str, data: Path, folder: Path, release: Path, scans: int) -> list[str | Path]:
    output = folder / "output"
    if job == "check":
        return ["check", data / "mmotu" / "cases.csv"]
    if job == "train":
        cache = f"--set=feature_cache={folder / 'features'}"
        return ["train", "generalist", data / "busi" / "cases.csv", "-o", output, "--folds=0", cache]
    with (data / "bus_uclm" / "cases.csv").open(encoding="utf-8") as stream:
        images = [str(data / "bus_uclm" / row["image"]) for row in csv.DictReader(stream)]
    model = release / "common" / "sonocad" / "ready" / "breast-lesion"
    return ["predict", model, *images[: 1 if job == "one" else scans], "-o", output]


def measure(job: str, folder: Path, checkout: Path, environment: dict[str, str], options: Any) -> dict[str, Any]:
    result = folder / "result.json"
    if not result.is_file():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # A stored model keeps its exact arithmetic unless it is told. The release has no such setting.
        int8 = [] if checkout == options.release else ["--set=engine=int8"]
        # The first start also compiles and converts, which a user meets only once.
        first = arguments("one", options.data, folder / "first", options.release, 1)
        run([*first, *int8], checkout, environment, folder / "first.log")
        command = arguments(job, options.data, folder, options.release, options.scans)
        if command[0] == "predict":
            command += int8
        result.write_text(json.dumps(run(command, checkout, environment, folder / "log")))
        shutil.rmtree(folder / "features", ignore_errors=True)
    return json.loads(result.read_text())


def run(command: list[str | Path], checkout: Path, environment: dict[str, str], log: Path) -> dict[str, float]:
    environment = os.environ | environment | {"PYTHONPATH": str(checkout / "common")}
    with log.open("w") as stream:
        process = subprocess.Popen(
            [sys.executable, "-m", "sonocad", *command], env=environment, stdout=stream, stderr=stream
        )
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"A command failed. See {log}.")
    return {"seconds": usage.ru_utime + usage.ru_stime, "gigabytes": usage.ru_maxrss / 1e6}


def avx2_only(work: Path) -> dict[str, str]:
    library = work / "avx2_only.so"
    if not library.is_file():
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "avx2_only.c", "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "data", "work", "release":
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--avx2", action="store_true", help="hide all that is newer than AVX2 from both sides")
    parser.add_argument("--scans", type=int, default=200, help="how many scans to predict")
    parser.add_argument("--sides", nargs="+", default=["release", "current"])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    if options.avx2:
        environment |= avx2_only(options.work)
    checkouts = {"release": options.release, "current": HERE.parent}
    for job in options.jobs:
        name = f"{job}-avx2" if options.avx2 else job
        results = [
            measure(job, options.work / side / name, checkouts[side], environment, options) for side in options.sides
        ]
        costs = "; ".join(f"{result['seconds']:.1f} s, {result['gigabytes']:.2f} GB" for result in results)
        print(f"{name}: {costs}; ratio {results[0]['seconds'] / results[-1]['seconds']:.2f}", flush=True)


if __name__ == "__main__":
    main()
