"""Fitting the clinical and the combined model."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sonocad.cohort import Case, Task
from sonocad.cohort.variables import Variable
from sonocad.inference.combined import CLINICAL, COMBINED, CombinedModel, design_matrix, target_classes
from sonocad.networks.decision import class_score

SPREADS = (0.01, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The standard deviations to try for the prior on the covariates' weights. Noise gets the least, and so no weight."""
_DOUBT = 2
"""The rate of an exponential prior on the covariates' joint effect. Without it, few cases may favour a large one."""

# Priors as (mean, standard deviation). A calibrated imaging score is expected to count as it is.
_INTERCEPT, _IMAGING_SLOPE, _CLINICAL_SLOPE = (0, 10), (1, 0.5), (1, 0.5)


def fit_logistic(
    matrix: np.ndarray, outcome: np.ndarray, priors: Sequence[tuple[float, float]], *, weight: float = 1
) -> tuple[np.ndarray, float]:
    """Logistic regression with a normal prior on each weight. Also gives Laplace's estimate of the log evidence."""
    means, spreads = np.array(priors, float).T

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, distance = matrix @ weights, (weights - means) / spreads
        value = weight * (np.logaddexp(0, odds) - outcome * odds).sum() + distance @ distance / 2
        return value, weight * matrix.T @ (expit(odds) - outcome) + distance / spreads

    def curvature(weights: np.ndarray) -> np.ndarray:
        chance = expit(matrix @ weights)
        return weight * (matrix.T * chance * (1 - chance)) @ matrix + np.diag(spreads**-2.0)

    best = minimize(loss, means, jac=True, hess=curvature, method="trust-exact")
    return best.x, -best.fun - np.log(spreads).sum() - np.linalg.slogdet(curvature(best.x))[1] / 2


def fit_combined(
    columns: Sequence[str],
    training: Sequence[Case],
    held_out: Sequence[Case],
    imaging: np.ndarray,
    *,
    task: Task,
    threshold: float,
) -> CombinedModel:
    """Fit the clinical model to `training`, and the combined one to those of them that were `held_out`.

    Args:
        training: labelled cases that are not normal.
        imaging: the probabilities of `held_out`, from an imaging model that had not learnt from them.
    """
    variables = [Variable.fit(column, training) for column in columns]
    scored = {case.group for case in held_out}
    rest = [case for case in training if case.group not in scored]
    clinical, combined = {}, {}
    for index in target_classes(task):
        name = task.classes[index]
        clinical[name] = _fit_clinical(variables, training, name).tolist()
        matrix = design_matrix(variables, held_out, class_score(imaging, index, task))
        if not rest:
            combined[name] = _fit(matrix, held_out, name, [_INTERCEPT, _IMAGING_SLOPE]).tolist()
            continue
        # A validation part is small. The other training cases lend it their clinical score, as one more column.
        lent = _fit_clinical(variables, rest, name)
        lent[0] = 0
        priors = [_CLINICAL_SLOPE, _INTERCEPT, _IMAGING_SLOPE]
        weights = _fit(np.column_stack([matrix @ lent, matrix]), held_out, name, priors)
        combined[name] = (weights[1:] + weights[0] * lent).tolist()
    return CombinedModel(
        variables=variables,
        weights={CLINICAL: clinical, COMBINED: combined},
        shares=[sum(case.label == name for case in training) / len(training) for name in task.classes],
        thresholds={CLINICAL: threshold, COMBINED: threshold},
        patients={CLINICAL: len({case.group for case in training}), COMBINED: len(scored)},
    )


def _fit_clinical(variables: Sequence[Variable], cases: Sequence[Case], name: str) -> np.ndarray:
    matrix = design_matrix(variables, cases, np.full(len(cases), 0.5))
    return _fit(matrix, cases, name, [_INTERCEPT, (0, 1)])  # The imaging column is 0, so its weight stays 0.


def _fit(matrix: np.ndarray, cases: Sequence[Case], name: str, first: Sequence[tuple[float, float]]) -> np.ndarray:
    """The `first` columns have their own priors. The others share the one of `SPREADS` with the most evidence."""
    outcome = np.array([case.label == name for case in cases], float)
    weight = len({case.group for case in cases}) / len(cases)  # A patient's scans repeat the same covariates.
    terms = matrix.shape[1] - len(first)
    fits = [fit_logistic(matrix, outcome, [*first, *[(0, spread)] * terms], weight=weight) for spread in SPREADS]
    weights, evidence = map(np.array, zip(*fits, strict=True))
    return weights[np.argmax(evidence - _DOUBT * np.sqrt(terms) * np.array(SPREADS))]
