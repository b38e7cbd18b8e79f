"""Metrics of weighted cases. Each row of `weights` (resamples, cases) gives one value, or NaN where undefined."""

import numpy as np


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def mean(weights: np.ndarray, values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The mean of `values` over the cases marked in `among`."""
    return _ratio(weights @ np.where(among, values, 0), weights @ among)


def ratio_of_sums(weights: np.ndarray, numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return _ratio(weights @ numerators, weights @ denominators)


def median(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    counts = weights[:, order].cumsum(1)
    half = counts[:, -1:] / 2
    middle = np.take(values[order], [(counts >= half).argmax(1), (counts > half).argmax(1)]).mean(0)
    return np.where(half[:, 0] > 0, middle, np.nan)


def auc(weights: np.ndarray, scores: np.ndarray, positive: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The chance that a positive case outscores a negative one, with a tie counting half."""
    order = np.argsort(scores)
    ties = np.unique(scores[order], return_index=True)[1]
    positives, negatives = (
        np.add.reduceat((weights * (side & among))[:, order], ties, axis=1) for side in (positive, ~positive)
    )
    beaten = negatives.cumsum(1) - negatives / 2
    return _ratio((positives * beaten).sum(1), positives.sum(1) * negatives.sum(1))


def confusion(weights: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """(resamples, true class, predicted class)."""
    cells = np.zeros((len(truth), classes * classes))
    cells[np.arange(len(truth)), truth * classes + predicted] = 1
    return (weights @ cells).reshape(-1, classes, classes)


def balanced_accuracy(matrix: np.ndarray) -> np.ndarray:
    """The mean recall of the classes that occur."""
    return _over_present(matrix, np.einsum("rcc->rc", matrix), matrix.sum(2))


def macro_precision(matrix: np.ndarray) -> np.ndarray:
    """The mean over the classes that occur. One that is never predicted counts as 0."""
    return _over_present(matrix, np.einsum("rcc->rc", matrix), matrix.sum(1))


def macro_f1(matrix: np.ndarray) -> np.ndarray:
    return _over_present(matrix, 2 * np.einsum("rcc->rc", matrix), matrix.sum(1) + matrix.sum(2))


def f1(weights: np.ndarray, positive: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return _ratio(2 * (weights @ (positive & predicted)), weights @ positive + weights @ predicted)


def _over_present(matrix: np.ndarray, numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    present = matrix.sum(2) > 0
    return _ratio((np.nan_to_num(_ratio(numerators, denominators)) * present).sum(1), present.sum(1))


def quadratic_kappa(matrix: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Cohen's kappa, with a disagreement weighted by the squared distance between the grades."""
    return kappa(matrix, np.subtract.outer(grades, grades) ** 2)


def kappa(matrix: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """Cohen's kappa, with a `penalty` for each pair of classes."""
    chance = np.einsum("rt,rc,tc->r", matrix.sum(2), matrix.sum(1), penalty)
    return 1 - _ratio((matrix * penalty).sum((1, 2)) * matrix.sum((1, 2)), chance)
