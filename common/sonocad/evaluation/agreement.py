"""How well two readers agree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sonocad.cohort import Task
from sonocad.evaluation import metrics
from sonocad.evaluation.bootstrap import Bootstrap, Figure

Pair = tuple[Any, Any] | None
"""What the two readers have said of one scan, or None unless both have."""


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Dice of two boolean masks. It is NaN if both are empty."""
    total = int(first.sum() + second.sum())
    return 2 * int((first & second).sum()) / total if total else np.nan


def agreement(
    groups: Sequence[int], *, dices: Mapping[str, Sequence[float]], found: Sequence[Pair], labels: Sequence[Pair]
) -> dict[str, Any]:
    """Give the figures by their names, and the table of the readers' classes.

    Args:
        groups: for each scan, the patient or group of copies that the bootstrap draws.
        dices: by a figure's name, each scan's Dice, or NaN.
        found: whether each reader has outlined anything.
    """
    bootstrap, figures = Bootstrap(groups), {}
    for name, values in dices.items():
        scores = np.array(values, float)
        if np.isfinite(scores).any():
            figures[name] = bootstrap.mean(scores, np.isfinite(scores), baseline=np.nan)
    if len({side for pair in filter(None, found) for side in pair}) > 1:
        figures["Kappa of lesion or no lesion"] = _kappa(bootstrap, found, [False, True])
    classes = sorted({label for pair in filter(None, labels) for label in pair})
    if classes:
        among = np.array([pair is not None for pair in labels])
        same = np.array([pair is not None and pair[0] == pair[1] for pair in labels])
        figures["Share with the same class"] = bootstrap.proportion(same, among, baseline=np.nan)
        figures["Kappa of the class"] = _kappa(bootstrap, labels, classes)
    if Task(classes=tuple(classes)).ordered:
        classes.sort(key=int)
        figures["Quadratic kappa of the grade"] = _kappa(bootstrap, labels, classes, grades=np.array(classes, int))
    counts = [[list(labels).count((one, other)) for other in classes] for one in classes]
    return {"figures": figures, "classes": classes, "confusion": counts}


def _kappa(bootstrap: Bootstrap, pairs: Sequence[Pair], classes: list[Any], grades: np.ndarray | None = None) -> Figure:
    """Cohen's kappa. With `grades`, a disagreement is weighted by its squared distance."""
    among = np.array([pair is not None for pair in pairs])
    first, second = np.array([list(map(classes.index, pair)) for pair in filter(None, pairs)]).T
    matrix = metrics.confusion(bootstrap.weights[:, among], first, second, len(classes))
    values = (
        metrics.kappa(matrix, 1 - np.eye(len(classes))) if grades is None else metrics.quadratic_kappa(matrix, grades)
    )
    return bootstrap.figure(values, bootstrap.logit_interval(values, among, least=-1), baseline=0, n=int(among.sum()))
