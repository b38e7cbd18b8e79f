"""report.html: one offline file, without paths or identifiers."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from sonocad import __version__
from sonocad.cohort import Case, Task
from sonocad.evaluation.diagnosis import per_image
from sonocad.evaluation.scoring import diagnosed
from sonocad.files import atomic
from sonocad.inference import Prediction
from sonocad.report import wording
from sonocad.report.case_files import overlay_path

GALLERY_SIZE = 4


def write_report(
    folder: Path,
    cases: Sequence[Case],
    predictions: Sequence[Prediction],
    *,
    task: Task,
    metrics: Mapping[str, Any],
    title: str,
    settings: Mapping[str, Any],
) -> None:
    """Write the report into `folder`, which already holds the overlays."""
    environment = Environment(loader=PackageLoader("sonocad.report", "."), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("report.html.jinja").render(
        title=title,
        metrics=metrics,
        task=task,
        settings=settings,
        wording=wording,
        version=__version__,
        roc=_roc(cases, predictions, task),
        galleries=_galleries(folder, cases, predictions),
    )
    with atomic(folder / "report.html") as partial:
        partial.write_text(page, encoding="utf-8")


def _roc(cases: Sequence[Case], predictions: Sequence[Prediction], task: Task) -> str | None:
    from matplotlib.figure import Figure
    from sklearn.metrics import roc_curve

    if task.positive is None or not (scored := diagnosed(cases, predictions)):
        return None
    calls = per_image(scored, task)
    scores, among = calls.scores(task)
    sick = calls.truth[among] == task.positive_index
    if len(set(sick)) < 2:
        return None
    figure = Figure(figsize=(3.6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="Chance")
    axes.plot(*roc_curve(sick, scores[among])[:2], color="#14609e", label="Model")
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(stream := io.BytesIO(), format="png", dpi=200)
    return _data_url(stream, "png")


def _galleries(folder: Path, cases: Sequence[Case], predictions: Sequence[Prediction]) -> dict[str, list[Any]]:
    ranked = sorted(
        ((p.dice, case) for case, p in zip(cases, predictions, strict=True) if p.dice is not None),
        key=lambda pair: pair[0],
    )
    middle = max(0, (len(ranked) - GALLERY_SIZE) // 2)
    return {
        name: [(_thumbnail(folder / overlay_path(case)), dice, case.code, case.label) for dice, case in chosen]
        for name, chosen in (
            ("Typical", ranked[middle : middle + GALLERY_SIZE]),
            ("Worst", ranked[:GALLERY_SIZE]),
        )
        if chosen
    }


def _thumbnail(path: Path) -> str:
    with Image.open(path) as image:
        image.thumbnail((440, 440))
        image.save(stream := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return _data_url(stream, "jpeg")


def _data_url(stream: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
