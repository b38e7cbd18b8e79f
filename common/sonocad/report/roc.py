"""The report's ROC plot, with AUCs, a band, operating points and readers."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np

from sonocad.cohort import Task
from sonocad.evaluation import curves
from sonocad.evaluation.classes import Answers, model_diagnoses
from sonocad.evaluation.diagnosis import Scored, per_image
from sonocad.inference.combined import COMBINED
from sonocad.report.drawing import COLOURS

MOST_CURVES = 8

_STYLES = ("-", "--", "-.", ":")
_MARKERS = "sD^vP*"


def paint_roc(axes: Any, *, scored: Scored, task: Task, metrics: Mapping[str, Any]) -> None:
    """Dots are the models' operating points. Curves also differ in their dashes, for a print in grey."""
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
    legend, colours = [], {}
    for place, (name, answers) in enumerate(_curves(scored, task, metrics).items()):
        assert answers.scores is not None
        figures, colour = answers.figures(), COLOURS[place % len(COLOURS)]
        style = _STYLES[place % len(_STYLES) if task.positive else place // len(COLOURS)]
        (line,) = axes.plot(*curves.roc(answers.positive, answers.scores), color=colour, linestyle=style, linewidth=1.2)
        if place == 0 and task.positive is not None:
            band = curves.roc_band(answers.positive, answers.scores, answers.groups)
            axes.fill_between(*band, color=colour, alpha=0.15, linewidth=0)
        point = 1 - figures["specificity"]["value"], figures["sensitivity"]["value"]
        axes.plot(*point, "o", color=colour, markersize=5, markeredgecolor="white", markeredgewidth=0.6, zorder=4)
        legend.append((line, _label(name, figures["auc"])))
        colours[name] = colour
    for (column, reader), marker in zip(metrics.get("readers", {}).get("each", {}).items(), cycle(_MARKERS)):
        for place, (name, own) in enumerate(reader["by_class"].items()):
            if own["curve"]:
                line = _paint_reader(axes, own, marker, "black" if task.positive else colours.get(name, "black"))
                if place == 0:
                    legend.append((line, _label(column, own["reader"]["auc"]) if task.positive else column))
    # Given by hand, since a name that starts with an underscore would be left out.
    axes.legend(
        *zip(*legend, strict=True), loc="lower right", fontsize=6.5, title="AUC (95% interval)", title_fontsize=7
    )
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), title="ROC")


def _curves(scored: Scored, task: Task, metrics: Mapping[str, Any]) -> dict[str, Answers]:
    """One for each model or, without a positive class, for each class against the rest."""
    diagnoses = per_image(scored, task)
    if task.positive_index is None:
        each = {
            name: Answers(diagnoses.truth == index, diagnoses.groups, scores, diagnoses.predicted == index)
            for index, (name, scores) in enumerate(zip(task.classes, diagnoses.probabilities.T, strict=True))
        }
        return dict([(name, own) for name, own in each.items() if len(set(own.positive)) == 2][:MOST_CURVES])
    models = (
        {COMBINED: diagnoses} | model_diagnoses(scored, task) if "three_models" in metrics else {"model": diagnoses}
    )
    return {name.capitalize(): Answers.of(own, task.positive_index, task) for name, own in models.items()}


def _paint_reader(axes: Any, own: Mapping[str, Any], marker: str, colour: str) -> Any:
    """A marker for the reader's calls or for each cut, and a thin curve through scores."""
    figures = {cut: one["reader"] for cut, one in own["cuts"].items()}
    points = np.array([(1 - one["specificity"]["value"], one["sensitivity"]["value"]) for one in figures.values()])
    look = {"color": colour, "markersize": 3.5, "markerfacecolor": "white", "markeredgewidth": 0.8, "linewidth": 0.6}
    if "calls" in figures:
        return axes.plot(*points.T, marker, zorder=3, **look)[0]
    (line,) = axes.plot(*own["curve"], **look)
    for cut, point in zip(figures, points, strict=True):
        text = "\N{GREATER-THAN OR EQUAL TO}" + cut.removesuffix(" or more")
        axes.annotate(
            text, point, xytext=(0, 4) if point[1] > 0.93 else (3, -8), textcoords="offset points", fontsize=6
        )
    return axes.plot(*points.T, marker, zorder=3, **look)[0] if figures else line


def _label(name: str, auc: Mapping[str, Any]) -> str:
    return f"{name}: {auc['value']:.2f} ({auc['low']:.2f} to {auc['high']:.2f})"
