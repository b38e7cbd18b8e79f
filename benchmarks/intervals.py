"""How often the 95% intervals hold the truth, on simulated cohorts whose patients have several alike images.

python benchmarks/intervals.py [--cohorts 1000] [--patients 40 100 300]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import special, stats

from sonocad.cohort import Case, Task
from sonocad.evaluation.diagnosis import Scored
from sonocad.evaluation.scoring import image_figures, named_figures
from sonocad.inference import Prediction

TASK = Task(classes=("0", "1"), positive="1")
PREVALENCE = 0.35
GAP = 1.8
"""Between the classes' mean scores, whose deviation is 1."""
SHARED = 0.6
"""The part of a score's variance that a patient's images have in common."""

_RIGHT = stats.norm.cdf(GAP / 2)
TRUTH = {
    "accuracy": _RIGHT,
    "sensitivity": _RIGHT,
    "specificity": _RIGHT,
    "auc": stats.norm.cdf(GAP / np.sqrt(2)),
    "ppv": PREVALENCE * _RIGHT / (PREVALENCE * _RIGHT + (1 - PREVALENCE) * (1 - _RIGHT)),
    "lesion_dice": stats.norm.cdf(1 / np.sqrt(2)),
}


def cohort(patients: int, rng: np.random.Generator) -> Scored:
    """Each patient has one to five images."""
    groups = np.repeat(np.arange(patients), rng.integers(1, 6, patients))
    sick = (rng.random(patients) < PREVALENCE)[groups]
    shared, own = rng.normal(size=(2, patients))[:, groups], rng.normal(size=(2, len(groups)))
    noise = np.sqrt(SHARED) * shared + np.sqrt(1 - SHARED) * own
    scores, overlaps = special.expit(GAP * (noise[0] + GAP * (sick - 0.5))), stats.norm.cdf(1 + noise[1])
    return [
        (
            Case(name="", image=Path(), where="", label=str(int(label)), group=int(group), dotted=True),
            Prediction(probabilities=[1 - score, score], threshold=0.5, mask_area=1, dice=dice, baseline_dice=0),
        )
        for group, label, score, dice in zip(groups, sick, scores, overlaps, strict=True)
    ]


def coverage(patients: int, cohorts: int) -> dict[str, float]:
    rng, held = np.random.default_rng(patients), defaultdict(list)
    for _ in range(cohorts):
        for name, figure in named_figures(image_figures(cohort(patients, rng), TASK), list(TRUTH)).items():
            held[name].append(figure["low"] is not None and figure["low"] <= TRUTH[name] <= figure["high"])
    return {name: float(np.mean(values)) for name, values in held.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--patients", type=int, nargs="+", default=[40, 100, 300])
    arguments = parser.parse_args()
    print("patients", *TRUTH, sep="\t")
    for count in arguments.patients:
        print(count, *(f"{share:.1%}" for share in coverage(count, arguments.cohorts).values()), sep="\t", flush=True)
