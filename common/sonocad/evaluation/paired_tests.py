"""Paired differences between two sets of answers on the same cases, some of which are of one patient."""

from typing import Any

import numpy as np
from scipy import special

from sonocad.evaluation import intervals

Estimate = dict[str, Any]
"""`value`, `low` and `high`, and the `p` of a test. An undefined number is None."""


def estimate(value: float, interval: intervals.Interval, **more: float) -> Estimate:
    numbers = {"value": value, "low": interval[0], "high": interval[1], **more}
    return {name: float(number) if np.isfinite(number) else None for name, number in numbers.items()}


def delong(positive: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Estimate:
    """The first AUC minus the second, by Obuchowski's (1997) test. With one case in each group, that is DeLong's."""
    _, members = np.unique(groups, return_inverse=True)
    count = members.max() + 1
    sums: list[np.ndarray] = []
    variance, gap = 0.0, np.nan
    for side, sign in (positive, 1), (~positive, -1):
        if side.all() or not side.any():
            return estimate(np.nan, intervals.UNDEFINED, p=np.nan)
        ours, theirs = (intervals.placements(scores[side], scores[~side]) for scores in (first, second))
        gaps, clusters = sign * (ours - theirs), len(set(members[side]))
        gap = gaps.mean()
        sums.append(np.bincount(members[side], gaps - gap, count) / len(gaps))
        variance += clusters / (clusters - 1) * float(sums[-1] @ sums[-1]) if clusters > 1 else np.nan
    variance += 2 * count / max(count - 1, 1) * float(sums[0] @ sums[1])
    if not variance > 1e-20:
        return estimate(gap, intervals.UNDEFINED, p=1 if abs(gap) < 1e-12 and np.isfinite(variance) else np.nan)
    error = np.sqrt(variance)
    reach = special.ndtri(0.975) * error
    return estimate(gap, (max(gap - reach, -1), min(gap + reach, 1)), p=2 * special.ndtr(-abs(gap) / error))


def mcnemar(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Estimate:
    """The first share of hits minus the second.

    The p-value counts all ways to swap the two answers group by group. With one case in each group, that is McNemar's
    exact test. The interval is Newcombe's (1998) method 10, from Wilson intervals on the effective sample sizes.
    """
    if not len(first):
        return estimate(np.nan, intervals.UNDEFINED, p=np.nan)
    gaps = np.bincount(np.unique(groups, return_inverse=True)[1], first.astype(int) - second).round().astype(int)
    chances = np.ones(1)
    for size in np.abs(gaps[gaps != 0]):
        chances = (np.pad(chances, (0, 2 * size)) + np.pad(chances, (2 * size, 0))) / 2
    totals = np.arange(len(chances)) - len(chances) // 2
    p = min(1.0, chances[np.abs(totals) >= abs(gaps.sum())].sum())

    one, two, count = first.mean(), second.mean(), len(first)
    together = count**2 * ((first & second).mean() - one * two)
    together = max(together - count / 2, 0) if together > 0 else together
    spread = count**2 * np.sqrt(one * (1 - one) * two * (1 - two))
    phi = together / spread if spread else 0

    def reach(ours: float, theirs: float) -> float:
        return np.sqrt(max(ours**2 - 2 * phi * ours * theirs + theirs**2, 0))

    (low_1, high_1), (low_2, high_2) = intervals.proportion(first, groups), intervals.proportion(second, groups)
    gap = one - two
    return estimate(gap, (gap - reach(one - low_1, high_2 - two), gap + reach(high_1 - one, two - low_2)), p=p)
