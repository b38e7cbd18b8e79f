"""The page, plot and table of a learning curve."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sonocad.csv_file import write_csv
from sonocad.report import tables, wording
from sonocad.report.drawing import draw
from sonocad.report.html import write_page

NAME = "learning-curve"
_FIELDS = "value", "low", "high", "baseline", "n"


def write_learning_curve(folder: Path, metrics: Mapping[str, Any]) -> None:
    points = metrics["points"]
    rows = [
        [point["patients"], point["images"], name, *(figure[field] for field in _FIELDS)]
        for point in points
        for name, figure in point["figures"].items()
    ]
    header = [f"training_{metrics['unit'].replace(' ', '_')}", "training_images", "figure", *_FIELDS]
    write_csv(folder / tables.FOLDER / f"{NAME}.csv", [header, *rows])
    names = list(points[-1]["figures"])
    plot = draw(folder, NAME, partial(_paint, points=points, names=names, unit=metrics["unit"]), size=(6, 3.2))
    title = f"{metrics['bundle']}: learning curve"
    content = {"title": title, "metrics": metrics, "names": names, "plot": plot, "conclusions": conclusions(metrics)}
    write_page(folder / "report.html", "learning_curve", **content)


def describe_point(point: Mapping[str, Any], unit: str) -> str:
    figures = (
        f"{wording.figure_name(name)} {wording.number(figure['value'])} ({wording.interval(figure)})"
        for name, figure in point["figures"].items()
    )
    return f"{point['patients']} training {unit}: {', '.join(figures)}"


def conclusions(metrics: Mapping[str, Any]) -> list[str]:
    """What the last step gained, which is the best guide to what more patients would."""
    before, after = (point["patients"] for point in metrics["points"][-2:])
    return [
        f"From {before} to {after} training {metrics['unit']}, {wording.figure_name(name)} changed by "
        f"{gain['value']:+.3f} (95% interval {wording.interval(gain)}). {_advice(gain)}"
        for name, gain in metrics["last_step"].items()
    ]


def _advice(gain: Mapping[str, Any]) -> str:
    if gain["low"] is not None and gain["low"] > 0:
        return "It is still rising, so more cases are likely to help."
    if gain["high"] is not None and gain["high"] < 0:
        return "It fell, which suggests that training is unsteady at these sizes."
    return "That could be chance."


def _paint(axes: Any, *, points: Sequence[Mapping[str, Any]], names: Sequence[str], unit: str) -> None:
    ticks = [point["patients"] for point in points]
    step = (ticks[-1] / ticks[0]) ** 0.012  # Side by side, so that one interval does not hide another.
    for place, name in enumerate(names):
        known = [point for point in points if point["figures"].get(name, {}).get("value") is not None]
        sizes = [point["patients"] * step ** (place - (len(names) - 1) / 2) for point in known]
        figures = [point["figures"][name] for point in known]
        (line,) = axes.plot(sizes, [one["value"] for one in figures], "o-", ms=4, label=wording.figure_name(name))
        for size, figure in zip(sizes, figures, strict=True):
            if figure["low"] is not None:
                axes.vlines(size, figure["low"], figure["high"], color=line.get_color(), linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.set(xlabel=f"Training {unit} (logarithmic scale)", ylabel="Value, with its 95% interval")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
