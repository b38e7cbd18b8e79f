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

SECTIONS = ("per_image", "outlines", "boxes")
HEADLINES = (
    "accuracy",
    "auc",
    "macro_auc",
    "quadratic_kappa",
    "mean_dice",
    "lesion_dice",
    "pooled_iou",
    "average_precision",
)


def diagnosed(pairs: Scored) -> Scored:
    """The images that count in the figures of diagnosis: those with a label that the model predicted or failed on."""
    return [(case, p) for case, p in pairs if case.label and (p.probabilities or "probabilities" in p.missing)]


def outlined(pairs: Scored) -> Scored:
    return [(case, p) for case, p in pairs if case.has_mask and (p.mask_area is not None or "mask" in p.missing)]


def boxed(pairs: Scored) -> Scored:
    annotated = [(case, p) for case, p in pairs if case.box or case.has_mask]
    return [(case, p) for case, p in annotated if p.detections is not None or "boxes" in p.missing]


def counted_classes(pairs: Scored, task: Task) -> dict[str, str]:
    """By case code, the predicted class with which each image counts in the figures."""
    scored = diagnosed(pairs)
    if not scored:
        return {}
    predicted = per_image(scored, task).predicted
    return {case.code: task.classes[index] for (case, _), index in zip(scored, predicted, strict=True)}


def image_figures(pairs: Scored, task: Task, resample: Callable[[list[int]], Bootstrap] = Bootstrap) -> dict[str, Any]:
    """The figures in each of the `SECTIONS` that the model and the annotations allow."""

    def weights(scored: Scored) -> Bootstrap:
        return resample([case.group for case, _ in scored])

    result = {}
    if scored := diagnosed(pairs):
        result["per_image"] = diagnosis_figures(per_image(scored, task), task, weights(scored))
    if scored := outlined(pairs):
        result["outlines"] = outline_figures(scored, weights(scored), task.structures)
    if scored := boxed(pairs):
        result["boxes"] = {"figures": detection_figures(scored, weights(scored))}
    return result


def named_figures(metrics: Mapping[str, Any], names: Sequence[str] = HEADLINES) -> dict[str, Any]:
    """The figures with these names, in their order. `lesion_dice` also stands for `lesion_dice:nerve` and the like."""
    figures: dict[str, Any] = {}
    for section in SECTIONS:
        figures |= metrics.get(section, {}).get("figures", {})
    return {key: figure for name in names for key, figure in figures.items() if key.partition(":")[0] == name}


def score(
    cases: Sequence[Case],
    predictions: Sequence[Prediction],
    task: Task,
    *,
    subgroup: Sequence[str] = (),
    held_out: str | None = None,
    covariates: Sequence[str] = (),
    readers: Sequence[str] = (),
) -> dict[str, Any]:
    """The content of metrics.json. It holds no path and no identifier.

    Args:
        subgroup: the columns whose values may be printed, besides those that are known to be harmless.
        held_out: the column whose values are the folds.
        covariates: further columns whose values may be printed.
        readers: columns that form no subgroups.
    """
    pairs = list(zip(cases, predictions, strict=True))
    patient_level = have_patients(cases)
    result: dict[str, Any] = {
        "simulated": task.simulated or any(case.simulated for case in cases),
        "classes": list(task.classes),
        "positive": task.positive,
        "structures": list(task.structures),
        "images": len(cases),
        "excluded": sum(prediction.excluded for prediction in predictions),
        "failed": sum(bool(prediction.missing) and not prediction.out_of_scope for prediction in predictions),
        "out_of_scope": sum(prediction.out_of_scope for prediction in predictions),
        "failed_outlines": sum(bool(prediction.error) and not prediction.failed for prediction in predictions),
        "unfamiliar": sum(bool(prediction.unfamiliar) for prediction in predictions),
        "changed_by_rule": dict(Counter(prediction.rule for prediction in predictions if prediction.rule)),
        "patients": len({case.patient.casefold() for case in cases if case.patient}) if patient_level else None,
        "grouped_by": "patient" if patient_level else "image",
        **image_figures(pairs, task),
    }
    if patient_level and "per_image" in result:
        diagnoses = per_patient(diagnosed(pairs), task)
        result["per_patient"] = diagnosis_figures(diagnoses, task, Bootstrap(diagnoses.groups.tolist()))
    usable = [(case, prediction) for case, prediction in pairs if not prediction.excluded]
    divisions = subgroups(
        [case for case, _ in usable], named=subgroup, held_out=held_out, covariates=covariates, readers=readers
    )
    result["subgroups"] = {
        column: {value: _subgroup([usable[row] for row in rows], task) for value, rows in values.items()}
        for column, values in divisions.items()
    }
    return result


def _subgroup(pairs: Scored, task: Task) -> dict[str, Any]:
    found = named_figures(image_figures(pairs, task), (*HEADLINES, "sensitivity", "specificity"))
    figures = {name: dict(figure) for name, figure in found.items()}  # without the resamples, which fill memory
    labels = [case.label for case, _ in pairs]
    return {"images": len(pairs), "labels": [labels.count(name) for name in task.classes], "figures": figures}
