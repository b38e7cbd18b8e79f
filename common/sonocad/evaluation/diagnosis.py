"""How well a model classifies, per image and per patient."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonocad.cohort import Case, Task
from sonocad.evaluation import intervals, metrics
from sonocad.evaluation.bootstrap import Bootstrap, Figure
from sonocad.inference import Prediction
from sonocad.inference.prediction import joint_class, mean_probabilities
from sonocad.networks.decision import positive_score

Scored = Sequence[tuple[Case, Prediction]]


@dataclass(frozen=True)
class Diagnoses:
    """The true and the predicted class of each image or patient. Every figure of diagnosis is derived from these."""

    truth: np.ndarray
    predicted: np.ndarray
    """The model's class, except that a case that is `failed` or `without_outline` has a wrong one."""
    probabilities: np.ndarray
    """A failed case has all of its probability on the wrong class."""
    groups: np.ndarray
    failed: np.ndarray
    without_outline: np.ndarray
    """Positive cases that the model predicted to be positive without finding their lesion."""
    thresholds: list[float]

    @classmethod
    def of(cls, units: Sequence[Scored], task: Task) -> "Diagnoses":
        """Each unit is one image, or the images of a patient that share a label."""
        truth = np.array([task.classes.index(unit[0][0].label or "") for unit in units])
        predicted = np.array([_wrong_class(index, task) for index in truth])
        probabilities = np.eye(len(task.classes))[predicted]
        failed, without_outline = np.ones(len(units), bool), np.zeros(len(units), bool)
        for row, unit in enumerate(units):
            answered = [(case, prediction) for case, prediction in unit if prediction.probabilities]
            if not answered:
                continue
            predictions = [prediction for _, prediction in answered]
            failed[row], probabilities[row] = False, mean_probabilities(predictions)
            index = task.classes.index(joint_class(predictions, task))
            if index == truth[row] == task.positive_index and all(_not_found(*pair) for pair in answered):
                without_outline[row] = True
            else:
                predicted[row] = index
        groups = np.array([unit[0][0].group for unit in units])
        thresholds = [prediction.threshold for unit in units for _, prediction in unit if prediction.threshold]
        return cls(truth, predicted, probabilities, groups, failed, without_outline, thresholds)

    def scores(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """The positive class's score, and the cases that its AUC covers.

        Normal scans are left out of both: telling a cancer from no lesion at all would flatter the figure.
        """
        return positive_score(self.probabilities, task), self.truth != task.normal_index


def _wrong_class(truth: int, task: Task) -> int:
    """What a miss counts as: positive if the case is not, else the farthest grade, normal, or the first other class."""
    if task.positive_index is not None and truth != task.positive_index:
        return task.positive_index
    others = [index for index in range(len(task.classes)) if index != truth]
    if task.ordered:
        return max(others, key=lambda index: abs(int(task.classes[index]) - int(task.classes[truth])))
    return task.normal_index if task.normal_index in others else others[0]


def _not_found(case: Case, prediction: Prediction) -> bool:
    """Whether the model missed the lesion. A diagnosis taken from another region by design does not depend on it."""
    by_outline = prediction.region in (None, "predicted mask") or bool(prediction.error)
    return by_outline and prediction.mask_area == 0 and bool(case.mask_box or not case.has_mask)


def per_image(scored: Scored, task: Task) -> Diagnoses:
    return Diagnoses.of([[pair] for pair in scored], task)


def per_patient(scored: Scored, task: Task) -> Diagnoses:
    units = defaultdict(list)
    for case, prediction in scored:
        units[(case.patient or "").casefold(), case.label].append((case, prediction))
    return Diagnoses.of(list(units.values()), task)


def diagnosis_figures(diagnoses: Diagnoses, task: Task, bootstrap: Bootstrap) -> dict[str, Any]:
    """The figures and the confusion matrix. The baseline always answers with the commonest class of these cases."""
    truth, predicted, classes = diagnoses.truth, diagnoses.predicted, len(task.classes)
    commonest, count = np.bincount(truth).argmax(), len(truth)
    weights, everyone, right = bootstrap.weights, np.ones(count, bool), predicted == truth
    matrix = metrics.confusion(weights, truth, predicted, classes)
    trivial = metrics.confusion(weights[:1], truth, np.full_like(truth, commonest), classes)
    members = {index: truth == index for index in np.unique(truth)}
    rarest = min(members.values(), key=np.count_nonzero)

    def resampled(values: np.ndarray, baseline: float, least: float = 0) -> Figure:
        interval = bootstrap.logit_interval(values, everyone, rarest=rarest, least=least)
        return bootstrap.figure(values, interval, baseline=baseline, n=count)

    def of_matrix(metric: Callable[[np.ndarray], np.ndarray]) -> Figure:
        return resampled(metric(matrix), metric(trivial)[0])

    recalls = intervals.mean_of_proportions([(right[own], bootstrap.groups[own]) for own in members.values()])
    balanced = bootstrap.figure(metrics.balanced_accuracy(matrix), recalls, baseline=1 / len(members), n=count)
    figures = {
        "accuracy": bootstrap.proportion(right, everyone, baseline=np.mean(truth == commonest)),
        "balanced_accuracy": balanced,
    }
    lesion = truth != task.normal_index
    if task.normal_index is not None and lesion.any():
        baseline = np.bincount(truth[lesion]).max() / lesion.sum()
        figures["lesion_accuracy"] = bootstrap.proportion(right, lesion, baseline=baseline)
    if task.positive_index is None:
        each = [metrics.auc(weights, diagnoses.probabilities[:, i], own, everyone) for i, own in members.items()]
        figures["macro_auc"] = resampled(np.mean(each, 0), 0.5)
        figures |= {"macro_precision": of_matrix(metrics.macro_precision), "macro_f1": of_matrix(metrics.macro_f1)}
    else:
        figures |= _figures_of_positive_class(diagnoses, task, bootstrap, always=commonest == task.positive_index)
    if task.ordered:
        figures["quadratic_kappa"] = resampled(metrics.quadratic_kappa(matrix, np.array(task.classes, int)), 0, -1)
    wanted = np.eye(classes)[truth]
    # Halved, so that with two classes it is the usual Brier score of the positive one.
    errors, trivial_errors = (np.square(p - wanted).sum(1) / 2 for p in (diagnoses.probabilities, wanted.mean(0)))
    figures["brier"] = bootstrap.mean(errors, everyone, baseline=trivial_errors.mean())
    return {
        "figures": figures,
        "thresholds": [min(diagnoses.thresholds, default=0.5), max(diagnoses.thresholds, default=0.5)],
        "confusion": matrix[0].astype(int).tolist(),
        "commonest_class": task.classes[commonest],
        "failed": int(diagnoses.failed.sum()),
        "positives_without_outline": int(diagnoses.without_outline.sum()),
    }


def _figures_of_positive_class(
    diagnoses: Diagnoses, task: Task, bootstrap: Bootstrap, *, always: bool
) -> dict[str, Figure]:
    """The positive class against the rest. The baseline predicts it either `always` or never."""
    weights, groups = bootstrap.weights, bootstrap.groups
    positive, predicted = diagnoses.truth == task.positive_index, diagnoses.predicted == task.positive_index
    prevalence = positive.mean()
    scores, among = diagnoses.scores(task)
    auc = metrics.auc(weights, scores, positive, among), intervals.auc(positive[among], scores[among], groups[among])
    f1 = metrics.f1(weights, positive, predicted), intervals.f1(positive, predicted, groups)
    return {
        "auc": bootstrap.figure(*auc, baseline=0.5, n=int(among.sum())),
        "sensitivity": bootstrap.proportion(predicted, positive, baseline=float(always)),
        "specificity": bootstrap.proportion(~predicted, ~positive, baseline=float(not always)),
        # A prediction that ignores the image is right as often as the class occurs.
        "ppv": bootstrap.proportion(positive, predicted, baseline=prevalence),
        "npv": bootstrap.proportion(~positive, ~predicted, baseline=1 - prevalence),
        "f1": bootstrap.figure(*f1, baseline=2 * prevalence / (1 + prevalence) if always else 0, n=len(positive)),
    }
