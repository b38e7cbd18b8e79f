"""An adapted model beside the model that it started from, on the same held-out cases."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sonocad.cohort import Task
from sonocad.evaluation.bootstrap import Bootstrap
from sonocad.evaluation.diagnosis import Scored, per_image
from sonocad.evaluation.paired import compare_models
from sonocad.evaluation.scoring import HEADLINES, diagnosed, image_figures, named_figures
from sonocad.inference import Prediction

ERROR_RATES = {"normals_marked", "positives_called_normal", "abnormals_called_normal", "marked_without_lesion"}
"""The figures in which lower is better."""


def compare_with_start(pairs: Scored, start: Sequence[Prediction], task: Task) -> dict[str, Any]:
    """Each model's figures, and the paired differences of the adapted model minus the starting one."""
    predictions = {"adapted": [prediction for _, prediction in pairs], "start": start}
    figures, differences = compare_models([case for case, _ in pairs], predictions, task, figures_of=_figures)
    return figures | {"differences": differences, "start_unanswered": sum(bool(one.missing) for one in start)}


def gain(difference: Mapping[str, Any]) -> float:
    """Above 0 where the adapted model is the better one."""
    name, _, _ = difference["figure"].partition(":")  # A structure's name may follow.
    return -difference["value"] if name in ERROR_RATES else difference["value"]


def _figures(pairs: Scored, task: Task, resample: Callable[[list[int]], Bootstrap]) -> dict[str, Any]:
    names = (*HEADLINES, "sensitivity", "specificity", "marked_without_lesion")
    figures, scored = named_figures(image_figures(pairs, task, resample), names), diagnosed(pairs)
    if scored and task.normal is not None:
        # These go by the labels, since normal scans often come without masks.
        figures.pop("marked_without_lesion", None)
        diagnoses, normal = per_image(scored, task), task.classes.index(task.normal)
        bootstrap = resample(diagnoses.groups.tolist())
        is_normal, called_normal = diagnoses.truth == normal, diagnoses.predicted == normal
        figures["normals_marked"] = bootstrap.proportion(~called_normal, is_normal, baseline=1)
        if task.positive is None:
            figures["abnormals_called_normal"] = bootstrap.proportion(called_normal, ~is_normal, baseline=1)
        else:
            is_positive = diagnoses.truth == task.positive_index
            figures["positives_called_normal"] = bootstrap.proportion(called_normal, is_positive, baseline=1)
    return {name: figure for name, figure in figures.items() if figure["value"] is not None}
