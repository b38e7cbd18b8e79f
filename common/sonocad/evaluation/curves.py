"""The curves of one class's score against the truth."""

import numpy as np

from sonocad.evaluation.bootstrap import Bootstrap

Curve = tuple[np.ndarray, np.ndarray]


def roc(positive: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn.metrics import roc_curve

    return roc_curve(positive, scores)[:2]


def roc_band(positive: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each false positive rate, the middle 95% of the sensitivities in bootstrap resamples of whole groups."""
    order, rates = np.argsort(-scores), np.linspace(0, 1, 201)
    ties = np.unique(-scores[order], return_index=True)[1]
    weights = Bootstrap(groups.tolist()).weights[:, order]
    hits, alarms = (
        np.pad(np.add.reduceat(weights * side[order], ties, axis=1).cumsum(1), ((0, 0), (1, 0)))
        for side in (positive, ~positive)
    )
    curves = [np.interp(rates, x / x[-1], y / y[-1]) for x, y in zip(alarms, hits, strict=True) if x[-1] and y[-1]]
    low, high = np.percentile(curves, [2.5, 97.5], axis=0)
    return rates, low, high


def precision_recall(positive: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn.metrics import precision_recall_curve

    return precision_recall_curve(positive, scores)[1::-1]


def calibration(positive: np.ndarray, scores: np.ndarray) -> Curve:
    """Predicted against observed, in bins of equal count: about twenty cases each, and three to ten of them."""
    from sklearn.calibration import calibration_curve

    return calibration_curve(
        positive, scores.clip(0, 1), n_bins=np.clip(len(positive) // 20, 3, 10), strategy="quantile"
    )[::-1]


def net_benefit(positive: np.ndarray, scores: np.ndarray) -> Curve:
    """Vickers and Elkin's decision curve: true positives less false ones weighted by the threshold's odds, per case."""
    thresholds = np.arange(1, 100) / 100
    treated = scores >= thresholds[:, None]
    return thresholds, (treated & positive).mean(1) - (treated & ~positive).mean(1) * thresholds / (1 - thresholds)
