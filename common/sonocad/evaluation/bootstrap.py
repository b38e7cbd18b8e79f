"""95% intervals that respect that a patient's scans are not independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from sonocad.evaluation import metrics

RESAMPLES = 2000


class Figure(dict[str, Any]):
    """`value`, `low`, `high`, `baseline` and `n`. An undefined number is None."""

    samples: np.ndarray
    """The metric under each row of weights."""
    bootstrap: "Bootstrap"


class Bootstrap:
    """Draws whole groups with replacement. Row 0 of `weights` is the cohort itself, and the others are resamples."""

    def __init__(self, groups: Sequence[int], *, seed: int = 0) -> None:
        names, self.groups = np.unique(groups, return_inverse=True)
        count = len(names)
        self.draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), RESAMPLES).astype(float)
        self.weights = np.vstack([np.ones(count), self.draws])[:, self.groups]

    def figure(self, values: np.ndarray, *, baseline: float, n: int) -> Figure:
        """The interval of a metric's `values`, one for each row of `weights`."""
        low, high = self.interval(values)
        figure = Figure(value=_plain(values[0]), low=_plain(low), high=_plain(high), baseline=_plain(baseline), n=n)
        figure.samples, figure.bootstrap = values, self
        return figure

    def interval(self, values: np.ndarray) -> tuple[float, float]:
        """Efron's BCa, reaching as far as Student's t would.

        Plain percentiles held the truth only 88% of the time for 40 patients, since a figure such as sensitivity rests
        on the few who were missed. Each group's influence is read off the resamples. Its skew gives the acceleration,
        and its kurtosis the degrees of freedom (after Satterthwaite), which are few when a few groups decide.
        """
        value, known = values[0], np.isfinite(values[1:])
        if not (np.isfinite(value) and known.any() and self.groups.any()):  # one group shows no spread
            return np.nan, np.nan
        resampled = values[1:][known]
        influence = np.where(known, values[1:] - resampled.mean(), 0) @ self.draws
        if np.ptp(resampled) < 1e-12 or not influence.any():
            return value, value
        influence /= np.linalg.norm(influence)
        count = len(influence)
        freedom = min(count - 1, 2 / max((influence**4).sum() - 1 / count, 1e-12))
        reach = min(np.sqrt(1 + 1 / freedom) * special.stdtrit(freedom, 0.975), 4)
        bias = special.ndtri(0.5 + np.sign((value - resampled).round(12)).mean() / 2).clip(-1, 1)
        ends = bias + np.array([-reach, reach])
        low, high = np.quantile(resampled, special.ndtr(bias + ends / (1 - ends * (influence**3).sum() / 6)))
        return min(low, value), max(high, value)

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
