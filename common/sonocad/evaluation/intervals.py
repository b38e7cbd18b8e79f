"""95% score intervals, for figures that a few misses decide. A patient's scans do not count as independent.

A bootstrap cannot serve here: if it sees no miss among eight cancers, none of its resamples has one.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

Interval = tuple[float, float]

UNDEFINED = (np.nan, np.nan)


def student(count: int) -> float:
    """The 97.5% point of Student's t for `count` independent values."""
    return float(special.stdtrit(count - 1, 0.975))


def effective_size(values: np.ndarray, groups: np.ndarray) -> float:
    """How many independent cases would give the mean of `values` as precisely as these, which come in `groups`.

    This is the count divided by the design effect, with Korn and Graubard's (1998) correction for few groups. It is at
    most the count, and at least what would be left if all cases of a group always agreed.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    count, values = len(values), values.astype(float)
    least = count**2 / np.square(sizes).sum()
    between = np.square(np.bincount(members, values - values.mean())).sum()
    if between < 1e-12:
        return float(least)
    size = count**2 * values.var() / between * (student(count) / student(len(sizes))) ** 2
    return float(np.clip(size, least, count))


def wilson(share: float, size: float) -> Interval:
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(share * size, size, method="wilson")
    return min(low, share), max(high, share)  # against rounding at 0 and 1


def proportion(hits: np.ndarray, groups: np.ndarray) -> Interval:
    """Wilson's (1927) score interval on the effective sample size."""
    return wilson(hits.mean(), effective_size(hits, groups)) if len(hits) else UNDEFINED


def mean_of_proportions(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> Interval:
    """For balanced accuracy: the intervals of several (hits, groups), joined by Zou and Donner's (2008) MOVER."""
    shares = np.array([hits.mean() for hits, _ in samples])
    ends = np.array([proportion(*sample) for sample in samples])
    below, above = np.linalg.norm(ends - shares[:, None], axis=0) / len(shares)
    return shares.mean() - below, shares.mean() + above


def f1(positive: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> Interval:
    """F1 is 2 J / (1 + J), where J = TP / (TP + FP + FN) is a proportion. So J's interval gives that of F1."""
    either = positive | predicted
    low, high = proportion((positive & predicted)[either], groups[either])
    return 2 * low / (1 + low), 2 * high / (1 + high)


def auc(positive: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> Interval:
    """Newcombe's (2006) score interval for the Mann-Whitney statistic, on each side's effective sample size."""
    if positive.all() or not positive.any():
        return UNDEFINED
    placed = placements(scores[positive], scores[~positive])
    value = placed.mean()
    positives = effective_size(placed, groups[positive])
    negatives = effective_size(placements(scores[~positive], scores[positive]), groups[~positive])

    def excess(truth: float) -> float:
        """Above 0 where the observed AUC lies too far from `truth`. The variance is Hanley and McNeil's."""
        shape = 1 + ((positives + negatives) / 2 - 1) * ((1 - truth) / (2 - truth) + truth / (1 + truth))
        return (value - truth) ** 2 - special.ndtri(0.975) ** 2 * truth * (1 - truth) * shape / (positives * negatives)

    inside = np.clip(value, 1e-9, 1 - 1e-9)
    low = optimize.brentq(excess, 0, inside) if value > 0 else 0.0
    high = optimize.brentq(excess, inside, 1) if value < 1 else 1.0
    return low, high


def placements(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of `others` that each score exceeds, with a tie counting half."""
    others = np.sort(others)
    return (np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")) / (2 * len(others))
