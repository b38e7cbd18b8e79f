"""The curves of one class's score against the truth."""

import numpy as np

Curve = tuple[np.ndarray, np.ndarray]


def roc(positive: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn.metrics import roc_curve

    return roc_curve(positive, scores)[:2]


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
