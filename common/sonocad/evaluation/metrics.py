"""Metrics of weighted cases. Each row of `weights` (resamples, cases) gives one value, or NaN where undefined."""

import numpy as np


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def mean(weights: np.ndarray, values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The mean of `values` over the cases marked in `among`."""
    return _ratio(weights @ np.where(among, values, 0), weights @ among)


def auc(weights: np.ndarray, scores: np.ndarray, positive: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The chance that a positive case outscores a negative one, with a tie counting half."""
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (
        np.add.reduceat((weights * (side & among))[:, order], ties, axis=1) for side in (positive, ~positive)
    )
    beaten = negatives.cumsum(1) - negatives / 2
    return _ratio((positives * beaten).sum(1), positives.sum(1) * negatives.sum(1))


def confusion(weights: np.ndarray, truth: np.ndarray, called: np.ndarray, classes: int) -> np.ndarray:
    """(resamples, true class, called class)."""
    cells = np.zeros((len(truth), classes * classes))
    cells[np.arange(len(truth)), truth * classes + called] = 1
    return (weights @ cells).reshape(-1, classes, classes)


def balanced_accuracy(matrix: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur."""
    recalls = _ratio(np.einsum("rcc->rc", matrix), matrix.sum(2))
    return _ratio(np.nansum(recalls, 1), np.isfinite(recalls).sum(1))


def quadratic_kappa(matrix: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Cohen's kappa, with a disagreement weighted by the squared distance between the grades."""
    penalty = np.subtract.outer(grades, grades) ** 2
    chance = np.einsum("rt,rc,tc->r", matrix.sum(2), matrix.sum(1), penalty)
    return 1 - _ratio((matrix * penalty).sum((1, 2)) * matrix.sum((1, 2)), chance)


def dice(mask: np.ndarray, reference: np.ndarray) -> float:
    """Of two boolean masks, at least one of which is not empty."""
    return float(2 * np.count_nonzero(mask & reference) / (np.count_nonzero(mask) + np.count_nonzero(reference)))
