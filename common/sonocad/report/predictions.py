"""predictions.csv and cines.csv, the user's private tables of results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.cohort import Case
from sonocad.cohort.case import IMAGE_FILE
from sonocad.cohort.tables.table import own_names
from sonocad.csv_file import write_csv
from sonocad.inference import Prediction, Reading
from sonocad.inference.combined import CLINICAL, IMAGING
from sonocad.networks import Model
from sonocad.report.wording import simulation_note

_SIZES = {"diameter_mm": 2, "area_mm2": 2, "circumference_mm": 2, "volume_mm3": 1}
"""With their decimals."""
_WHERE_KNOWN = {
    *("model", "rule", "unfamiliar", "quality", "region", "dicom_seg", "dicom_sr"),
    *("label", "counted_as", "patient", "fold", "note"),
}


def write_predictions(
    path: Path,
    cases: Sequence[Case],
    predictions: Sequence[Prediction],
    *,
    model: Model,
    counted: Mapping[str, str] | None = None,
) -> None:
    """Write one row for each case. Where they were scored, `counted` has each case code's class in the figures."""
    task, classes = model.task, _classes(model)
    has_alternatives = any(prediction.alternatives for prediction in predictions)
    rows = [
        {
            "image": case.name,
            "frame": case.frame,
            **_diagnosis(prediction, classes),
            "model": prediction.answered_by,
            **_alternatives(prediction, classes if has_alternatives else ()),
            "mask": prediction.mask_file,
            "box": " ".join(map(str, prediction.box or ())),
            "box_score": prediction.box_score,
            "error": prediction.error,
            "unfamiliar": None if prediction.unfamiliar is None else int(prediction.unfamiliar),
            "quality": prediction.quality and round(prediction.quality, 3),
            "region": prediction.region,
            **_sizes(prediction, task.structures),
            **_dice(prediction, task.structures),
            "dicom_seg": prediction.seg_file,
            "dicom_sr": prediction.sr_file,
            "label": case.label,
            "counted_as": (counted or {}).get(case.code),
            "patient": case.patient,
            "fold": case.fold,
            "case": case.code,
            "note": simulation_note(model=task.simulated, scan=case.simulated),
            IMAGE_FILE: str(case.image.absolute()),
        }
        for case, prediction in zip(cases, predictions, strict=True)
    ]
    theirs = own_names(dict.fromkeys(header for case in cases for header in case.cells), ours=rows[0])
    _write(path, rows, {name: [case.cells.get(header) for case in cases] for header, name in theirs.items()})


def write_cines(path: Path, cines: Sequence[Reading], *, model: Model) -> None:
    rows, classes = [], _classes(model)
    finds = bool(model.outputs - {"probabilities"})
    for cine in cines:
        counts = Counter(prediction.predicted for _, prediction in cine.predicted)
        rows.append(
            {
                "image": cine.first.name,
                "frames": len(cine.rows),
                "frames_failed": len(cine.rows) - len(cine.predicted),
                "frames_with_finding": len(cine.found) if finds else None,
                **_diagnosis(cine.summary, classes),
                **{f"called_{name}": counts[name] for name in classes},
                "key_frame": cine.key[0].frame if cine.predicted else None,
                **_sizes(cine.summary, model.task.structures),
                "patient": cine.first.patient,
                "case": cine.key[0].code,
                "note": simulation_note(model=cine.task.simulated, scan=cine.first.simulated),
            }
        )
    _write(path, rows, {})


def _classes(model: Model) -> tuple[str, ...]:
    return model.task.classes if "probabilities" in model.outputs else ()


def _diagnosis(prediction: Prediction, classes: Sequence[str]) -> dict[str, Any]:
    probabilities = {f"p_{name}": (prediction.probabilities or {i: None})[i] for i, name in enumerate(classes)}
    return {"predicted": prediction.predicted, **probabilities, "rule": prediction.rule}


def _alternatives(prediction: Prediction, classes: Sequence[str]) -> dict[str, float | None]:
    """Such as `imaging_p_benign`."""
    answers = {model: prediction.alternatives.get(model) for model in (IMAGING, CLINICAL)}
    return {
        f"{model}_p_{name}": answer["probabilities"][index] if answer else None
        for model, answer in answers.items()
        for index, name in enumerate(classes)
    }


def _sizes(prediction: Prediction, structures: Sequence[str]) -> dict[str, float | None]:
    """Such as `area_mm2` or, for each structure, `area_mm2_nerve`."""
    targets = {f"_{name}": prediction.structures.get(name, Prediction()) for name in structures} or {"": prediction}
    return {
        size + suffix: getattr(own, size) and round(getattr(own, size), decimals)
        for suffix, own in targets.items()
        for size, decimals in _SIZES.items()
    }


def _dice(prediction: Prediction, structures: Sequence[str]) -> dict[str, float | None]:
    each = {f"dice_{name}": prediction.structures.get(name, Prediction()).dice for name in structures}
    return {"dice": prediction.dice, **each}


def _write(path: Path, rows: Sequence[dict[str, Any]], theirs: Mapping[str, Sequence[str | None]]) -> None:
    """Write our `rows` without the optional columns that are empty, and then the user's own columns."""
    optional = _WHERE_KNOWN | {name for name in rows[0] if name.startswith((*_SIZES, "dice"))}
    ours = {name: [row[name] for row in rows] for name in rows[0]}
    columns = {name: cells for name, cells in ours.items() if name not in optional or set(cells) != {None}}
    write_csv(path, [[*columns, *theirs], *zip(*columns.values(), *theirs.values(), strict=True)])
