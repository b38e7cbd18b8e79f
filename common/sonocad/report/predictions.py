"""predictions.csv, the user's private table of results."""

from collections.abc import Sequence
from pathlib import Path

from sonocad.cohort import Case
from sonocad.csv_file import write_csv
from sonocad.inference import Prediction
from sonocad.networks import Model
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
            "mask": prediction.mask_file,
            "box": " ".join(map(str, prediction.box or ())),
            "box_score": prediction.box_score,
            "error": prediction.error,
            "unfamiliar": None if prediction.unfamiliar is None else int(prediction.unfamiliar),
            "region": prediction.region,
            "diameter_mm": prediction.diameter_mm and round(prediction.diameter_mm, 2),
            "area_mm2": prediction.area_mm2 and round(prediction.area_mm2, 2),
            "volume_mm3": prediction.volume_mm3 and round(prediction.volume_mm3, 1),
            "label": case.label,
            "patient": case.patient,
            "fold": case.fold,
            "case": case.code,
            "note": simulation_note(model=task.simulated, scan=case.simulated),
        }
        for case, prediction in zip(cases, predictions, strict=True)
    ]
    where_known = {"unfamiliar", "region", "diameter_mm", "area_mm2", "volume_mm3", "label", "patient", "fold", "note"}
    columns = [name for name in rows[0] if name not in where_known or any(row[name] is not None for row in rows)]
    write_csv(path, [columns, *([row[name] for name in columns] for row in rows)])
