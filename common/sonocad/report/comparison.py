"""The page, plots and tables of a comparison."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sonocad.cohort import Task
from sonocad.csv_file import write_csv
from sonocad.evaluation.diagnosis import Scored
from sonocad.report import tables, wording
from sonocad.report.drawing import COLOURS, draw
from sonocad.report.html import write_page
from sonocad.report.plots import class_scores, paint_roc

_COLUMNS = ("figure", "first", "second", "value", "low", "high", "n", "p", "p_holm")


def write_comparison(folder: Path, metrics: Mapping[str, Any], scored: Mapping[str, Scored], task: Task) -> None:
    runs, differences = metrics["runs"], metrics["differences"]
    figures = [row for name, run in runs.items() for row in tables.figure_rows(run, name)]
    write_csv(folder / tables.FOLDER / "figures.csv", [["run", "figure", *tables.FIELDS], *figures])
    rows = [[difference[column] for column in _COLUMNS] for difference in differences]
    write_csv(folder / tables.FOLDER / "differences.csv", [_COLUMNS, *rows])
    size = (7, 0.9 + 0.24 * len(differences))
    plots = {"differences": draw(folder, "differences", partial(_forest, differences=differences), size=size)}
    targets = {name: pair for name, pairs in scored.items() for pair in class_scores(pairs, task).values()}
    if targets and task.positive is not None:
        plots["roc"] = draw(folder, "roc", partial(paint_roc, targets=targets))
    names = list(dict.fromkeys(name for run in runs.values() for name in run["figures"]))
    write_page(folder / "report.html", "comparison", title="Comparison", metrics=metrics, names=names, plots=plots)


def _forest(axes: Any, *, differences: Sequence[Mapping[str, Any]]) -> None:
    for row, one in enumerate(differences):
        colour = COLOURS[1] if one["p_holm"] < wording.SIGNIFICANT else COLOURS[0]
        axes.plot([one["low"], one["high"]], [row, row], color=colour)
        axes.plot(one["value"], row, "o", color=colour, markersize=4)
    labels = [f"{wording.figure_name(one['figure'])}: {one['first']} minus {one['second']}" for one in differences]
    axes.axvline(0, color="grey", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Difference, with its 95% interval", ylim=(len(labels) - 0.5, -0.5))
