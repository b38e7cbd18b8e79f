"""95% intervals that respect that a patient's scans are not independent."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from sonocad.evaluation import metrics

RESAMPLES = 2000


class Figure(TypedDict):
    value: float | None
    low: float | None
    high: float | None
    baseline: float | None
    n: int


class Bootstrap:
    """Draws whole groups with replacement. Row 0 of `weights` is the cohort itself, and the others are resamples."""

    def __init__(self, groups: Sequence[int], *, seed: int = 0) -> None:
        names, self.groups = np.unique(groups, return_inverse=True)
        draws = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
        self.weights = np.vstack([np.ones(len(names)), draws])[:, self.groups]

    def figure(self, values: np.ndarray, *, baseline: float, n: int) -> Figure:
        """The percentile interval of a metric's `values`, one for each row of `weights`."""
        resampled = values[1:][np.isfinite(values[1:])]
        low, high = np.percentile(resampled, [2.5, 97.5]) if len(resampled) else (np.nan, np.nan)
        return Figure(value=_plain(values[0]), low=_plain(low), high=_plain(high), baseline=_plain(baseline), n=n)

    def mean(
        self,
        values: np.ndarray,
        among: np.ndarray,
        *,
        baseline: np.ndarray,
        baseline_among: np.ndarray | None = None,
    ) -> Figure:
        """The mean of values between 0 and 1 over some cases, beside that of a baseline's values."""
        trivial = metrics.mean(self.weights[:1], baseline, among if baseline_among is None else baseline_among)[0]
        figure = self.figure(metrics.mean(self.weights, values, among), baseline=trivial, n=int(among.sum()))
        if figure["value"] in (0, 1):
            # Every resample of a faultless cohort is faultless. The exact binomial bound says what it proves.
            bound = 0.025 ** (1 / len(set(self.groups[among])))
            figure["low"], figure["high"] = (bound, 1.0) if figure["value"] else (0.0, 1 - bound)
        return figure


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
