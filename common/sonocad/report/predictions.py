"""predictions.csv, the user's private table of results."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from sonocad.cohort import Case
from sonocad.files import atomic
from sonocad.inference import Prediction
from sonocad.networks import Model
from sonocad.report.case_files import mask_path
from sonocad.report.wording import simulation_note


def write_predictions(path: Path, cases: Sequence[Case], predictions: Sequence[Prediction], *, model: Model) -> None:
    task = model.task
    classes = task.classes if "probabilities" in model.outputs else ()
    rows = [
        {
            "image": case.name,
            "frame": case.frame,
            "predicted": prediction.predicted,
            **{f"p_{name}": (prediction.probabilities or {i: None})[i] for i, name in enumerate(classes)},
            "mask": None if prediction.mask_area is None else mask_path(case).as_posix(),
            "box": " ".join(map(str, prediction.box or ())),
            "box_score": prediction.box_score,
            "error": prediction.error,
            "unfamiliar": None if prediction.unfamiliar is None else int(prediction.unfamiliar),
            "region": prediction.region,
            "diameter_mm": prediction.diameter_mm and round(prediction.diameter_mm, 2),
            "area_mm2": prediction.area_mm2 and round(prediction.area_mm2, 2),
            "label": case.label,
            "patient": case.patient,
            "fold": case.fold,
            "case": case.code,
            "note": simulation_note(model=task.simulated, scan=case.simulated),
        }
        for case, prediction in zip(cases, predictions, strict=True)
    ]
    where_known = {"unfamiliar", "region", "diameter_mm", "area_mm2", "label", "patient", "fold", "note"}
    columns = [name for name in rows[0] if name not in where_known or any(row[name] is not None for row in rows)]
    # Without a byte-order mark Excel garbles accents, and with one some scripts miss the first column.
    encoding = "utf-8" if repr(rows).isascii() else "utf-8-sig"
    with atomic(path) as partial, partial.open("w", newline="", encoding=encoding) as stream:
        writer = csv.writer(stream)
        writer.writerow(columns)
        writer.writerows([_cell(row[name]) for name in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.9g}"  # all of a float32, so that the figures can be recomputed exactly
    # A spreadsheet would run such text as a formula.
    if isinstance(value, str) and re.match(r"[=+\-@\t\r]", value) and not re.fullmatch(r"[+-]?[\d.]*", value):
        return f"'{value}"
    return value
