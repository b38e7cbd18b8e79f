"""All the figures of a run or an evaluation."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sonocad.cohort import Case, Task
from sonocad.cohort.case import have_patients
from sonocad.evaluation.bootstrap import Bootstrap
from sonocad.evaluation.detection import detection_figures
from sonocad.evaluation.diagnosis import Scored, diagnosis_figures, per_image, per_patient
from sonocad.evaluation.outlines import outline_figures
from sonocad.evaluation.subgroups import subgroups
from sonocad.inference import Prediction

PARTS = ("per_image", "outlines", "boxes")
HEADLINES = ("accuracy", "auc", "macro_auc", "quadratic_kappa", "lesion_dice", "average_precision")


def diagnosed(pairs: Scored) -> Scored:
    return [(case, prediction) for case, prediction in pairs if case.label and prediction.probabilities]


def outlined(pairs: Scored) -> Scored:
    return [(case, prediction) for case, prediction in pairs if case.has_mask and prediction.mask_area is not None]


def boxed(pairs: Scored) -> Scored:
    return [(case, found) for case, found in pairs if (case.box or case.has_mask) and found.detections is not None]


def image_figures(pairs: Scored, task: Task, resample: Callable[[list[int]], Bootstrap] = Bootstrap) -> dict[str, Any]:
    """Those of `PARTS` that the model and the annotations allow."""

    def weights(scored: Scored) -> Bootstrap:
        return resample([case.group for case, _ in scored])

    result = {}
    if scored := diagnosed(pairs):
        result["per_image"] = diagnosis_figures(per_image(scored, task), task, weights(scored))
    if scored := outlined(pairs):
        result["outlines"] = outline_figures(scored, weights(scored))
    if scored := boxed(pairs):
        result["boxes"] = {"figures": detection_figures(scored, weights(scored))}
    return result


def named_figures(metrics: Mapping[str, Any], names: Sequence[str] = HEADLINES) -> dict[str, Any]:
    figures = {name: figure for part in PARTS for name, figure in metrics.get(part, {}).get("figures", {}).items()}
    return {name: figures[name] for name in names if name in figures}


def score(
    cases: Sequence[Case], predictions: Sequence[Prediction], task: Task, *, held_out: str | None = None
) -> dict[str, Any]:
    """The content of metrics.json. It holds no path and no identifier."""
    pairs = list(zip(cases, predictions, strict=True))
    patient_level = have_patients(cases)
    result: dict[str, Any] = {
        "simulated": task.simulated or any(case.simulated for case in cases),
        "classes": list(task.classes),
        "positive": task.positive,
        "images": len(cases),
        "failed": sum(prediction.failed for prediction in predictions),
        "failed_outlines": sum(bool(prediction.error) and not prediction.failed for prediction in predictions),
        "unfamiliar": sum(bool(prediction.unfamiliar) for prediction in predictions),
        "changed_by_rule": dict(Counter(prediction.rule for prediction in predictions if prediction.rule)),
        "patients": len({case.patient.casefold() for case in cases if case.patient}) if patient_level else None,
        "grouped_by": "patient" if patient_level else "image",
        **image_figures(pairs, task),
    }
    if patient_level and (scored := diagnosed(pairs)):
        calls = per_patient(scored, task)
        result["per_patient"] = diagnosis_figures(calls, task, Bootstrap(calls.groups))
    usable = [(case, prediction) for case, prediction in pairs if not prediction.failed]
    result["subgroups"] = {
        column: {value: _subgroup([usable[row] for row in rows], task) for value, rows in parts.items()}
        for column, parts in subgroups([case for case, _ in usable], held_out=held_out).items()
    }
    return result


def _subgroup(pairs: Scored, task: Task) -> dict[str, Any]:
    found = named_figures(image_figures(pairs, task), (*HEADLINES, "sensitivity", "specificity"))
    figures = {name: dict(figure) for name, figure in found.items()}  # without the resamples, which fill memory
    labels = [case.label for case, _ in pairs]
    return {"images": len(pairs), "labels": [labels.count(name) for name in task.classes], "figures": figures}
