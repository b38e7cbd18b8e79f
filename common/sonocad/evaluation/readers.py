"""Human readers beside the model, on the cases that each of them read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from sonocad.cohort import Task
from sonocad.cohort.readers import Reader
from sonocad.cohort.variables import MOST_VALUES, cell_value
from sonocad.evaluation import curves, metrics
from sonocad.evaluation.bootstrap import Bootstrap
from sonocad.evaluation.classes import Answers
from sonocad.evaluation.diagnosis import Diagnoses, Scored, per_image
from sonocad.evaluation.intervals import UNDEFINED
from sonocad.evaluation.paired_tests import Estimate, estimate
from sonocad.inference.combined import target_classes


def kappa(first: np.ndarray, second: np.ndarray, groups: np.ndarray, *, ordered: bool = False) -> Estimate:
    """Cohen's kappa of two lists of indices, with quadratic weights if they are `ordered`."""
    if not len(groups):
        return estimate(np.nan, UNDEFINED)
    bootstrap, size = Bootstrap(groups.tolist()), int(max(first.max(), second.max())) + 1
    matrix = metrics.confusion(bootstrap.weights, first.astype(int), second.astype(int), size)
    values = metrics.quadratic_kappa(matrix, np.arange(size)) if ordered else metrics.kappa(matrix, 1 - np.eye(size))
    return estimate(values[0], bootstrap.logit_interval(values, np.ones(len(groups), bool), least=-1))


def reader_figures(scored: Scored, task: Task, readers: Sequence[Reader]) -> dict[str, Any]:
    cases, diagnoses = [case for case, _ in scored], per_image(scored, task)
    ranks = {reader.column: np.array(reader.ranks(cases, task)) for reader in readers}
    each = {}
    for reader in readers:
        own = ranks[reader.column]
        filled = sum(bool(cell_value(case, reader.column)) for case in cases)
        each[reader.column] = {
            "order": list(reader.order) if len(reader.order) <= MOST_VALUES else None,
            "unlisted": filled - int((own >= 0).sum()),
            "by_class": {
                task.classes[index]: _against_model(reader, own, diagnoses, index, task)
                for index in target_classes(task)
            },
        }
    # The reference and the model give classes, as a reader without scores does.
    raters = [(reader.column, tuple(reader.order), ranks[reader.column]) for reader in readers]
    raters += [("the model", (), diagnoses.predicted), ("the reference", (), diagnoses.truth)]
    agreement = []
    for (first, scale, ours), (second, other, theirs) in combinations(raters, 2):
        if scale == other and len(scale) <= MOST_VALUES and (scale or any(not reader.order for reader in readers)):
            both, ordered = (ours >= 0) & (theirs >= 0), bool(scale) or task.ordered
            value = kappa(ours[both], theirs[both], diagnoses.groups[both], ordered=ordered)
            agreement.append({"first": first, "second": second, "weighted": ordered, "n": int(both.sum()), **value})
    return {"each": each, "agreement": agreement}


def _against_model(reader: Reader, ranks: np.ndarray, diagnoses: Diagnoses, index: int, task: Task) -> dict[str, Any]:
    """The reader's AUC, and the figures of the reader's calls or of each cut through the scores."""
    model = Answers.of(diagnoses, index, task, among=ranks >= 0)
    ranks = ranks[(ranks >= 0) & (diagnoses.truth != task.normal_index)]
    scores = ranks if reader.order else (ranks == index).astype(int)
    cuts = {} if reader.order else {"calls": ranks == index}
    if 0 < len(reader.order) <= MOST_VALUES:
        cuts = {f"{reader.order[rank]} or more": ranks >= rank for rank in np.unique(ranks)[1:]}

    def beside_model(answers: Answers) -> dict[str, Any]:
        return {"reader": answers.figures(), "model_minus_reader": model.minus(answers)}

    def agreement(calls: np.ndarray) -> dict[str, Estimate]:
        assert model.calls is not None
        others = {"kappa_with_model": model.calls, "kappa_with_reference": model.positive}
        return {name: kappa(calls, other, model.groups) for name, other in others.items()}

    has_curve = len(set(model.positive)) == 2
    return {
        "n": len(ranks),
        "model": model.figures(),
        **beside_model(replace(model, scores=scores, calls=None)),
        "cuts": {
            name: beside_model(replace(model, scores=None, calls=calls)) | agreement(calls)
            for name, calls in cuts.items()
        },
        "curve": [axis.tolist() for axis in curves.roc(model.positive, scores)] if has_curve else None,
    }
