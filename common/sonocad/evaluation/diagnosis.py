"""How well a model classifies, per image and per patient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sonocad.cohort import Case, Task
from sonocad.evaluation import metrics
from sonocad.evaluation.bootstrap import Bootstrap, Figure
from sonocad.inference import Prediction
from sonocad.inference.prediction import joint_class
from sonocad.networks.decision import positive_score

Scored = Sequence[tuple[Case, Prediction]]


@dataclass(frozen=True)
class Calls:
    """The diagnoses of images or of patients."""

    truth: np.ndarray
    called: np.ndarray
    probabilities: np.ndarray
    groups: list[int]
    thresholds: list[float]
    unfound: np.ndarray
    """Positive cases that were called so, but got no outline. They are misses in accuracy and sensitivity."""

    @classmethod
    def of(cls, units: Sequence[Scored], task: Task) -> "Calls":
        """Each unit is one image, or the images of a patient that share a label."""
        truth = np.array([task.classes.index(unit[0][0].label or "") for unit in units])
        probabilities = np.array([np.mean([p.probabilities or () for _, p in unit], 0) for unit in units])
        thresholds = [unit[0][1].threshold or 0.5 for unit in units]
        called = np.array([task.classes.index(joint_class([p for _, p in unit], task)) for unit in units])
        empty = np.array([all(_not_found(*pair) for pair in unit) for unit in units])
        unfound = empty.astype(bool) & (truth == task.positive_index) & (called == truth)
        return cls(truth, called, probabilities, [unit[0][0].group for unit in units], thresholds, unfound)

    def scores(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """The positive class's score, and the cases that its AUC covers.

        Normal scans are left out of both: telling a cancer from no lesion at all would flatter the figure.
        """
        return positive_score(self.probabilities, task), self.truth != task.normal_index


def _not_found(case: Case, prediction: Prediction) -> bool:
    """A diagnosis that was taken from some other region by design does not depend on finding the lesion."""
    by_outline = prediction.region in (None, "predicted mask") or bool(prediction.error)
    return by_outline and prediction.mask_area == 0 and bool(case.mask_box or not case.has_mask)


def per_image(scored: Scored, task: Task) -> Calls:
    return Calls.of([[pair] for pair in scored], task)


def per_patient(scored: Scored, task: Task) -> Calls:
    units = defaultdict(list)
    for case, prediction in scored:
        units[(case.patient or "").casefold(), case.label].append((case, prediction))
    return Calls.of(list(units.values()), task)


def diagnosis_figures(calls: Calls, task: Task, bootstrap: Bootstrap) -> dict[str, Any]:
    """The baseline always answers with the commonest class among the scored cases."""
    truth, called, classes = calls.truth, calls.called, len(task.classes)
    commonest = np.full_like(truth, np.bincount(truth).argmax())
    weights, everyone = bootstrap.weights, np.ones(len(truth), bool)
    right = (called == truth) & ~calls.unfound
    matrix = metrics.confusion(weights, truth, called, classes)
    trivial = metrics.confusion(weights[:1], truth, commonest, classes)
    rarest = min((truth == label for label in np.unique(truth)), key=np.count_nonzero)

    def of_matrix(metric: Callable[[np.ndarray], np.ndarray]) -> Figure:
        return bootstrap.bounded(bootstrap.figure(metric(matrix), baseline=metric(trivial)[0], n=len(truth)), rarest)

    figures: dict[str, Figure] = {
        "accuracy": bootstrap.mean(right, everyone, baseline=commonest == truth),
        "balanced_accuracy": of_matrix(metrics.balanced_accuracy),
    }
    if task.normal_index is not None and (lesion := truth != task.normal_index).any():
        usual = np.bincount(truth[lesion]).argmax()
        figures["lesion_accuracy"] = bootstrap.mean(right, lesion, baseline=usual == truth)
    if task.positive_index is None:
        each = [metrics.auc(weights, calls.probabilities[:, c], truth == c, everyone) for c in np.unique(truth)]
        figures["macro_auc"] = bootstrap.bounded(bootstrap.figure(np.mean(each, 0), baseline=0.5, n=len(truth)), rarest)
        figures |= {"macro_precision": of_matrix(metrics.macro_precision), "macro_f1": of_matrix(metrics.macro_f1)}
    else:
        sick, flagged, default = (values == task.positive_index for values in (truth, called, commonest))
        scores, among = calls.scores(task)
        auc = bootstrap.figure(metrics.auc(weights, scores, sick, among), baseline=0.5, n=int(among.sum()))
        figures |= {
            "auc": bootstrap.bounded(auc, min(sick, among & ~sick, key=np.count_nonzero)),
            "sensitivity": bootstrap.mean(flagged & ~calls.unfound, sick, baseline=default),
            "specificity": bootstrap.mean(~flagged, ~sick, baseline=~default),
            # A call that ignores the image is right as often as the class occurs.
            "ppv": bootstrap.mean(sick, flagged, baseline=sick, baseline_among=everyone),
            "npv": bootstrap.mean(~sick, ~flagged, baseline=~sick, baseline_among=everyone),
            "f1": of_matrix(partial(metrics.f1, positive=task.positive_index)),
        }
    if task.ordered:
        kappa = metrics.quadratic_kappa(matrix, np.array(task.classes, int))
        figures["quadratic_kappa"] = bootstrap.figure(kappa, baseline=0, n=len(truth))
    wanted = np.eye(classes)[truth]
    # Halved, so that with two classes it is the usual Brier score of the positive one.
    errors = [np.square(said - wanted).sum(1) / 2 for said in (calls.probabilities, wanted.mean(0))]
    figures["brier"] = bootstrap.mean(errors[0], everyone, baseline=errors[1])
    return {
        "figures": figures,
        "thresholds": [min(calls.thresholds), max(calls.thresholds)],
        "confusion": matrix[0].astype(int).tolist(),
        "commonest_class": task.classes[commonest[0]],
        "positives_without_outline": int(calls.unfound.sum()),
    }
