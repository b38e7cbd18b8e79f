"""The curves of one class's score against the truth."""

import numpy as np

Curve = tuple[np.ndarray, np.ndarray]


def roc(sick: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn.metrics import roc_curve

    return roc_curve(sick, scores)[:2]


def precision_recall(sick: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn.metrics import precision_recall_curve

    return precision_recall_curve(sick, scores)[1::-1]


def calibration(sick: np.ndarray, scores: np.ndarray) -> Curve:
    """Predicted against observed, in bins of equal count: about twenty cases each, and three to ten of them."""
    from sklearn.calibration import calibration_curve

    return calibration_curve(sick, scores.clip(0, 1), n_bins=np.clip(len(sick) // 20, 3, 10), strategy="quantile")[::-1]


def net_benefit(sick: np.ndarray, scores: np.ndarray) -> Curve:
    """Vickers and Elkin's decision curve: true positives less false ones weighted by the threshold's odds, per case."""
    thresholds = np.arange(1, 100) / 100
    treated = scores >= thresholds[:, None]
    return thresholds, (treated & sick).mean(1) - (treated & ~sick).mean(1) * thresholds / (1 - thresholds)
