"""95% intervals that respect that a patient's scans are not independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from sonocad.evaluation import metrics

RESAMPLES = 2000


class Figure(dict[str, Any]):
    """`value`, `low`, `high`, `baseline` and `n`. An undefined number is None."""

    samples: np.ndarray
    """The metric under each row of weights."""


class Bootstrap:
    """Draws whole groups with replacement. Row 0 of `weights` is the cohort itself, and the others are resamples."""

    def __init__(self, groups: Sequence[int], *, seed: int = 0) -> None:
        names, self.groups = np.unique(groups, return_inverse=True)
        draws = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
        self.weights = np.vstack([np.ones(len(names)), draws])[:, self.groups]

    def figure(self, values: np.ndarray, *, baseline: float, n: int) -> Figure:
        """The interval of a metric's `values`, one for each row of `weights`.

        Plain percentiles are too narrow for few groups. Hesterberg's expanded ones reach as far as Student's t would.
        """
        count = self.groups.max() + 1
        tail = stats.norm.cdf(np.sqrt(count / (count - 1)) * stats.t.ppf(0.025, count - 1)) if count > 1 else 0
        resampled = values[1:][np.isfinite(values[1:])]
        low, high = np.quantile(resampled, [tail, 1 - tail]) if len(resampled) else (np.nan, np.nan)
        figure = Figure(value=_plain(values[0]), low=_plain(low), high=_plain(high), baseline=_plain(baseline), n=n)
        figure.samples = values
        return figure

    def bounded(self, figure: Figure, among: np.ndarray) -> Figure:
        """Every resample of a faultless cohort is faultless. The exact binomial bound says what `among` prove."""
        if figure["value"] is not None and figure["value"] in (0, 1) and figure["low"] == figure["high"]:
            bound = 0.025 ** (1 / len(set(self.groups[among])))
            figure["low"], figure["high"] = (bound, 1.0) if figure["value"] else (0.0, 1 - bound)
        return figure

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
        return self.bounded(figure, among)


def _plain(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
