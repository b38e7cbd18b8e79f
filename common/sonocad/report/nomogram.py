"""The combined model as a nomogram."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from sonocad.cohort.variables import Variable
from sonocad.inference.combined import COMBINED, CombinedModel

Ticks = dict[str, float]

_CHANCES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_REACH = 2.5
"""A number's scale spans this many standard deviations each way. Its true ends would be two patients' values."""
_LEAST_GAP = 4.5


def nomogram_scales(model: CombinedModel, name: str) -> tuple[dict[str, Ticks], Ticks]:
    """For the class `name`: the points at each tick of each predictor, and the total points at each probability."""
    intercept, slope, *weights = model.weights[COMBINED][name]
    odds = {"Imaging score": {f"{chance:g}": slope * logit(chance) for chance in _CHANCES}}
    for variable in model.variables:
        own, weights = weights[: len(variable.means)], weights[len(variable.means) :]
        if own:
            odds[variable.column] = _log_odds(variable, own)
    least = {predictor: min(ticks.values()) for predictor, ticks in odds.items()}
    unit = max(max(ticks.values()) - least[predictor] for predictor, ticks in odds.items()) / 100
    points = {
        predictor: {label: (value - least[predictor]) / unit for label, value in ticks.items()}
        for predictor, ticks in odds.items()
    }
    return points, {f"{chance:g}": (logit(chance) - intercept - sum(least.values())) / unit for chance in _CHANCES}


def _log_odds(variable: Variable, weights: Sequence[float]) -> Ticks:
    from matplotlib.ticker import MaxNLocator

    if variable.levels:
        labels, terms = list(variable.levels), np.eye(len(variable.levels))[:, 1:]
    else:
        low, high = variable.means[0] + np.array([-_REACH, _REACH]) * variable.spread
        if variable.log:
            values = np.unique([float(f"{value:.1g}") for value in np.exp2(np.linspace(low, high, 9))])
        else:
            values = np.asarray(
                MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(low if variable.signed else max(low, 0), high)
            )
        labels, terms = [f"{value:g}" for value in values], (np.log2(values) if variable.log else values)[:, None]
    return dict(zip(labels, ((terms - variable.means) / variable.spread @ weights).tolist(), strict=True))


def paint_nomogram(axes: Any, *, model: CombinedModel, name: str) -> None:
    from matplotlib.ticker import MaxNLocator

    points, chances = nomogram_scales(model, name)
    most = sum(max(ticks.values()) for ticks in points.values())
    totals = [total for total in MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, most) if total >= 0]
    shrink = 100 / totals[-1]
    rows = [
        ("Points", {str(value): float(value) for value in range(0, 101, 10)}),
        *points.items(),
        ("Total points", {f"{total:g}": total * shrink for total in totals}),
        (f"Probability of {name}", {label: at * shrink for label, at in chances.items() if 0 <= at <= totals[-1]}),
    ]
    for row, (_, ticks) in enumerate(rows):
        _paint_scale(axes, row, ticks)
    axes.set_yticks(range(len(rows)), [title for title, _ in rows])
    axes.set(xticks=[], xlim=(-5, 104), ylim=(len(rows) - 0.5, -0.7))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _paint_scale(axes: Any, row: int, ticks: Ticks) -> None:
    """Labels go above the line or, where it is crowded, below it. A tick with no room on either side is left out."""
    places = list(ticks.values()) or [0]
    axes.plot([min(places), max(places)], [row, row], color="black", linewidth=0.8)
    if len(places) > 1 and np.ptp(places) < 1:
        axes.text(1, row, "less than 1 point", va="center", fontsize=7, color="grey")
        return
    taken = {-1: -np.inf, 1: -np.inf}
    for label, place in sorted(ticks.items(), key=lambda tick: tick[1]):
        half = max(_LEAST_GAP, 1.05 * len(label)) / 2
        side = next((side for side, end in taken.items() if place - half >= end), None)
        if side:
            taken[side] = place + half
            axes.plot([place, place], [row, row + 0.1 * side], color="black", linewidth=0.8)
            axes.text(place, row + 0.14 * side, label, ha="center", va="bottom" if side < 0 else "top", fontsize=7)
