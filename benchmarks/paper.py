"""The time of `sonocad report`, and what covariates of pure noise do to the AUC. All cases are simulated.

python benchmarks/paper.py
"""

import os
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sonocad.cohort import Case, Task
from sonocad.files import link_or_copy, write_json
from sonocad.inference import Prediction
from sonocad.inference.combined import CLINICAL, COMBINED, IMAGING
from sonocad.report.methods import Method
from sonocad.runs.report_data import Analysis, ReportData
from sonocad.runs.scores import Scores
from sonocad.training.covariates import fit_combined

TASK = Task(classes=("benign", "malignant"), positive="malignant", masks=True)
NOISE = [f"noise_{number}" for number in range(10)]


def simulate(count: int, seed: int) -> tuple[list[Case], np.ndarray]:
    """Cases with their columns, and the probabilities of an imaging model with an AUC of 0.8."""
    random, cases = np.random.default_rng(seed), []
    positive = random.random(count) < 0.5
    for row, label in enumerate(positive):
        cells = {name: f"{random.normal():.3f}" for name in NOISE} | {
            "age": f"{random.normal(50 + 8 * label, 10):.0f}",
            "birads": ("2", "3", "4a", "4b", "4c", "5")[random.integers(4) + 2 * label],
            "probe": f"probe {row % 3}",
            "side": ("left", "right")[row % 2],
        }
        case = Case(name="", image=Path(), where="", label=TASK.classes[int(label)], extra=cells, site=f"{row % 4}")
        cases.append(replace(case, code=f"case-{row:04d}", patient=str(row), group=row, fold=row % 5))
    scores = expit(1.2 * (1.2 * (positive - 0.5) + random.normal(size=count)))
    return cases, np.column_stack([1 - scores, scores])


def noise_gain(seed: int, training: int) -> float:
    cases, imaging = simulate(training + 500, seed)
    learnt = cases[:training]
    model = fit_combined(NOISE, learnt, learnt, imaging[:training], task=TASK, threshold=0.5)
    truth, alone = [case.label for case in cases[training:]], imaging[training:]
    combined = model.probabilities(cases[training:], TASK, alone)
    return roc_auc_score(truth, combined[:, 1]) - roc_auc_score(truth, alone[:, 1])


def write_run(folder: Path, count: int) -> None:
    """The files that `sonocad report` reads, for a run with masks and a covariate."""
    cases, imaging = simulate(count, 0)
    model = fit_combined(["age"], cases, cases, imaging, task=TASK, threshold=0.5)
    answers = zip(imaging, model.probabilities(cases, TASK), model.probabilities(cases, TASK, imaging), strict=True)
    random, pairs = np.random.default_rng(0), []
    (folder / "overlays").mkdir()
    Image.fromarray(random.integers(256, size=(500, 1200, 3), dtype=np.uint8)).save(folder / "picture.png")
    for case, (alone, clinical, combined) in zip(cases, answers, strict=True):
        case.masks, case.mask_box = (Path(),), (0, 0, 9, 9)
        link_or_copy(folder / "picture.png", folder / "overlays" / f"{case.code}.png")
        prediction = Prediction(probabilities=combined.tolist(), threshold=0.5, answered_by=COMBINED, mask_area=9)
        for name, probabilities in (IMAGING, alone), (CLINICAL, clinical):
            prediction.alternatives[name] = {"probabilities": probabilities.tolist(), "threshold": 0.5}
        prediction.dice, prediction.baseline_dice = random.beta(6, 2), 0.3
        prediction.hd95, prediction.overlap = {"px": [random.gamma(9), 50]}, [6, 9, 3, 9]
        prediction.decide(TASK)
        pairs.append((case, prediction))
    sides = {"positive": random.beta(4, 2, 400).tolist(), "negative": random.beta(2, 4, 400).tolist()}
    held_out = {str(fold): dict.fromkeys((IMAGING, CLINICAL, COMBINED), sides) for fold in range(5)}
    data = ReportData(title="Simulated", method=Method("", {}), cases=cases, analysis=Analysis(), held_out=held_out)
    replace(data, covariates=["age"]).write(folder)
    Scores(TASK, pairs, {}).write(folder)
    facts = {"images": count, "rows": count, "left_out": {}, "audit": [], "cautions": [], "calibrated": True}
    write_json(
        folder / "metrics.json", facts | {"design": "", "separation": "", "covariates": {"model": asdict(model)}}
    )


def main() -> None:
    for training in 40, 200:
        gains = [noise_gain(seed, training) for seed in range(100)]
        low, high = np.percentile(gains, [5, 95])
        print(f"Ten columns of noise, {training} training cases: AUC {np.mean(gains):+.4f} ({low:+.4f} to {high:+.4f})")
    with TemporaryDirectory() as folder:
        write_run(Path(folder), 1000)
        started, before = time.monotonic(), os.times()
        command = [sys.executable, "-m", "sonocad", "report", folder, "--reader=birads", "--sensitivity=0.95"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"sonocad report on 1,000 cases, with its start: {time.monotonic() - started:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
