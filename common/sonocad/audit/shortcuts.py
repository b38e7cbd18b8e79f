"""How well the label can be told without looking at the tissue."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sonocad.audit.marks import MARKS
from sonocad.audit.survey import Survey
from sonocad.cohort import Case
from sonocad.cohort.folds import stratified_folds
from sonocad.evaluation.bootstrap import Bootstrap

MACHINE_COLUMNS = ("machine", "scanner", "device", "vendor", "manufacturer")

_FOLDS = 5
_LEAST_Z = 3  # of four cues that say nothing, one passes in about 1% of cohorts
_LEAST_GAIN = 0.05
_MOST_CATEGORIES = 50


@dataclass(frozen=True, kw_only=True)
class Shortcut:
    """The balanced accuracy of a decision tree that sees one cue, over five folds that keep groups whole.

    Attributes:
        cue: "image size", "site", "machine" or "marks".
        low, high: The 95% bootstrap interval over groups.
        clear: Whether it beats `chance` by 0.05 and by three standard errors.
    """

    cue: str
    balanced_accuracy: float
    low: float
    high: float
    chance: float
    clear: bool


def find_shortcuts(cases: Sequence[Case], surveys: Sequence[Survey], groups: Sequence[int]) -> list[Shortcut]:
    """One for each cue that varies. Classes with fewer groups than there are folds take no part."""
    usable = [index for index, case in enumerate(cases) if case.label and surveys[index].shape]
    sizes = Counter(label for label, _ in {(cases[index].label, groups[index]) for index in usable})
    usable = [index for index in usable if sizes[cases[index].label] >= _FOLDS]
    labels, units = [cases[index].label or "" for index in usable], [groups[index] for index in usable]
    if len(set(labels)) < 2:
        return []
    every_cue = _cues([cases[index] for index in usable], [surveys[index] for index in usable])
    cues = {cue: values for cue, values in every_cue if np.ptp(values, axis=0).any()}
    if not cues:
        return []
    truth = np.unique(labels, return_inverse=True)[1]
    member = np.eye(truth.max() + 1)[truth]
    # A patient counts once, however many scans they have, and so does a class.
    repeats = Counter(zip(labels, units, strict=True))
    member /= [[repeats[key]] for key in zip(labels, units, strict=True)]
    folds, bootstrap = np.array(stratified_folds(labels, units, count=_FOLDS, seed=0)), Bootstrap(units)
    return [_score(cue, _predict(values, member, folds), member, bootstrap) for cue, values in cues.items()]


def _cues(cases: Sequence[Case], surveys: Sequence[Survey]) -> Iterator[tuple[str, np.ndarray]]:
    shapes = np.array([survey.shape for survey in surveys])
    yield "image size", np.column_stack([shapes, shapes[:, 0] / shapes[:, 1]])
    yield "site", _one_hot([case.site or "" for case in cases])
    yield "machine", _one_hot(["/".join(case.extra.get(column, "") for column in MACHINE_COLUMNS) for case in cases])
    yield "marks", np.array([[mark in survey.marks for mark in MARKS] for survey in surveys], float)


def _one_hot(values: Sequence[str]) -> np.ndarray:
    folded = [value.casefold() for value in values]
    common = [value for value, _ in Counter(folded).most_common(_MOST_CATEGORIES)]
    return (np.array(folded)[:, None] == common).astype(float)


def _predict(values: np.ndarray, member: np.ndarray, folds: np.ndarray) -> np.ndarray:
    from sklearn.tree import DecisionTreeClassifier

    truth, predicted = member.argmax(axis=1), np.zeros(len(folds), int)
    for fold in np.unique(folds):
        rest = folds != fold
        weights = (member[rest] / member[rest].sum(axis=0).clip(min=1)).sum(axis=1)
        tree = DecisionTreeClassifier(min_weight_fraction_leaf=0.02, min_samples_leaf=3, random_state=0)
        predicted[~rest] = tree.fit(values[rest], truth[rest], sample_weight=weights).predict(values[~rest])
    return predicted


def _score(cue: str, predicted: np.ndarray, member: np.ndarray, bootstrap: Bootstrap) -> Shortcut:
    called = np.eye(member.shape[1])[predicted]
    with np.errstate(invalid="ignore"):  # a resample may lack a class
        accuracies = (bootstrap.weights @ (member * called) / (bootstrap.weights @ member)).mean(axis=1)
    chance, rates = 1 / member.shape[1], called.mean(axis=0)
    # The error of guesses made at these rates. Unlike the bootstrap's, it does not vanish in a tiny cohort.
    error = chance * np.sqrt((rates * (1 - rates) / member.sum(axis=0)).sum())
    low, high = np.nanpercentile(accuracies[1:], [2.5, 97.5]).tolist()
    clear = bool(accuracies[0] - chance > max(_LEAST_Z * error, _LEAST_GAIN))
    return Shortcut(cue=cue, balanced_accuracy=float(accuracies[0]), low=low, high=high, chance=chance, clear=clear)
