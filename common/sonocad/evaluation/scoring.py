"""All the figures of a run or an evaluation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonocad.cohort import Case, Task
from sonocad.evaluation.bootstrap import Bootstrap, Figure
from sonocad.evaluation.detection import detection_figures
from sonocad.evaluation.diagnosis import Scored, diagnosis_figures, per_image, per_patient
from sonocad.evaluation.metrics import dice
from sonocad.inference import Prediction


def score_outline(prediction: Prediction, mask: np.ndarray, reference: np.ndarray) -> None:
    """Note the Dice of `mask`, and that of the baseline: a centred ellipse, half as wide and high as the image."""
    if reference.any():
        y, x = (np.linspace(-2, 2, size) for size in reference.shape)
        prediction.dice = dice(mask, reference)
        prediction.baseline_dice = dice(np.add.outer(y**2, x**2) <= 1, reference)


def diagnosed(cases: Sequence[Case], predictions: Sequence[Prediction]) -> Scored:
    return [(c, p) for c, p in zip(cases, predictions, strict=True) if c.label and p.probabilities]


def boxed(cases: Sequence[Case], predictions: Sequence[Prediction]) -> Scored:
    return [
        (c, p) for c, p in zip(cases, predictions, strict=True) if (c.box or c.has_mask) and p.detections is not None
    ]


def score(cases: Sequence[Case], predictions: Sequence[Prediction], task: Task) -> dict[str, Any]:
    """The content of metrics.json. It holds no path and no identifier."""
    patient_level = all(case.patient for case in cases if not case.fault)
    result: dict[str, Any] = {
        "simulated": task.simulated or any(case.simulated for case in cases),
        "classes": list(task.classes),
        "positive": task.positive,
        "images": len(cases),
        "failed": sum(bool(prediction.error) for prediction in predictions),
        "unfamiliar": sum(bool(prediction.unfamiliar) for prediction in predictions),
        "patients": len({case.patient.casefold() for case in cases if case.patient}) if patient_level else None,
        "grouped_by": "patient" if patient_level else "image",
    }
    if scored := diagnosed(cases, predictions):
        result["per_image"] = diagnosis_figures(per_image(scored, task), task)
        if patient_level:
            result["per_patient"] = diagnosis_figures(per_patient(scored, task), task)
    if outlined := [(c, p) for c, p in zip(cases, predictions, strict=True) if c.has_mask and p.mask_area is not None]:
        result["outlines"] = {"figures": _outline_figures(outlined)}
    if scored := boxed(cases, predictions):
        result["boxes"] = {"figures": detection_figures(scored)}
    return result


def _outline_figures(outlined: Scored) -> dict[str, Figure]:
    bootstrap = Bootstrap([case.group for case, _ in outlined])
    ours, trivial = np.array([(p.dice, p.baseline_dice) for _, p in outlined], float).T
    lesion = np.isfinite(ours)
    marked = np.array([bool(p.mask_area) for _, p in outlined])
    figures = {}
    if lesion.any():
        figures["lesion_dice"] = bootstrap.mean(ours, lesion, baseline=trivial)
    if not lesion.all():
        figures["marked_without_lesion"] = bootstrap.mean(marked, ~lesion, baseline=np.ones(len(marked)))
    return figures
