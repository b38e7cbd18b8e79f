"""How often the 95% intervals hold the truth, on simulated cohorts whose patients have several alike images.

python benchmarks/intervals.py [--cohorts 2000] [--patients 12 40 100] [--resamples 2000] [--seed 0]

A cohort in which a figure is undefined, such as sensitivity without a positive patient, does not count for that figure.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy import special, stats

from sonocad.cohort import Task
from sonocad.evaluation.bootstrap import RESAMPLES, Bootstrap
from sonocad.evaluation.diagnosis import Diagnoses, diagnosis_figures

TWO_CLASSES, FOUR_GRADES = Task(classes=("0", "1"), positive="1"), Task(classes=("0", "1", "2", "3"))
PREVALENCE = 0.35
GAP = 1.8
"""Between the mean scores of neighbouring classes, whose standard deviation is 1."""
SHARED = 0.6
"""The share of a score's variance that a patient's images have in common."""


def truths() -> dict[str, float]:
    """Each figure in the whole population, in closed form or by integration."""
    right = stats.norm.cdf(GAP / 2)
    ppv = PREVALENCE * right / (PREVALENCE * right + (1 - PREVALENCE) * (1 - right))
    grades = np.arange(4)
    cuts = np.array([-np.inf, 0.5, 1.5, 2.5, np.inf])
    matrix = np.diff(stats.norm.cdf(GAP * (cuts - grades[:, None])), axis=1) / 4
    penalty = np.subtract.outer(grades, grades) ** 2
    chance = np.outer(matrix.sum(1), matrix.sum(0))
    return {
        **dict.fromkeys(("accuracy", "sensitivity", "specificity", "balanced_accuracy"), right),
        "ppv": ppv,
        "npv": (1 - PREVALENCE) * right / ((1 - PREVALENCE) * right + PREVALENCE * (1 - right)),
        "f1": 2 * ppv * right / (ppv + right),
        "auc": stats.norm.cdf(GAP / np.sqrt(2)),
        "brier": stats.norm.expect(lambda noise: special.expit(GAP * (noise - GAP / 2)) ** 2),
        "lesion_dice": stats.norm.cdf(1 / np.sqrt(2)),
        "quadratic_kappa": 1 - (matrix * penalty).sum() / (chance * penalty).sum(),
        "macro_f1": np.mean(2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1))),
    }


def figures(patients: int, resamples: int, rng: np.random.Generator) -> dict[str, dict]:
    """The figures of one cohort, in which each patient has one to five images."""
    groups = np.repeat(np.arange(patients), rng.integers(1, 6, patients))
    bootstrap = Bootstrap(groups.tolist(), resamples=resamples)
    shared, own = rng.normal(size=(3, patients))[:, groups], rng.normal(size=(3, len(groups)))
    noise = np.sqrt(SHARED) * shared + np.sqrt(1 - SHARED) * own
    nobody = np.zeros(len(groups), bool)

    def diagnose(task: Task, truth: np.ndarray, noise: np.ndarray) -> dict[str, dict]:
        distances = (GAP * truth + noise)[:, None] - GAP * np.arange(len(task.classes))
        probabilities = special.softmax(-(distances**2) / 2, axis=1)
        diagnoses = Diagnoses(truth, probabilities.argmax(1), probabilities, groups, nobody, nobody, [0.5])
        return diagnosis_figures(diagnoses, task, bootstrap)["figures"]

    graded = diagnose(FOUR_GRADES, rng.integers(4, size=patients)[groups], noise[0])
    binary = diagnose(TWO_CLASSES, (rng.random(patients) < PREVALENCE).astype(int)[groups], noise[1])
    return graded | binary | {"lesion_dice": bootstrap.mean(special.ndtr(1 + noise[2]), ~nobody, baseline=0)}


def coverage(patients: int, cohorts: int, resamples: int, seed: int = 0) -> dict[str, float]:
    rng, held, truth = np.random.default_rng([seed, patients]), defaultdict(list), truths()
    for _ in range(cohorts):
        found = figures(patients, resamples, rng)
        for name, value in truth.items():
            if found[name]["value"] is not None:
                held[name].append(found[name]["low"] <= value <= found[name]["high"])
    return {name: float(np.mean(held[name])) for name in truth}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=2000)
    parser.add_argument("--patients", type=int, nargs="+", default=[12, 40, 100])
    parser.add_argument("--resamples", type=int, default=RESAMPLES, help="Only the last four figures depend on it.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("patients", *truths(), sep="\t")
    for count in arguments.patients:
        shares = coverage(count, arguments.cohorts, arguments.resamples, arguments.seed).values()
        print(count, *(f"{share:.1%}" for share in shares), sep="\t", flush=True)
