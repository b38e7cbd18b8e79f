"""The frames of a cine, or the slices of a volume, that were predicted one by one, taken together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sonocad.cohort import Case, Task
from sonocad.inference.prediction import Prediction, joint_class, mean_probabilities
from sonocad.networks.decision import positive_score

Row = tuple[Case, Prediction]


@dataclass
class Reading:
    """All that a model said of one image: a single row for a still or a whole volume, else one for each frame."""

    rows: list[Row]
    task: Task

    @property
    def first(self) -> Case:
        return self.rows[0][0]

    @cached_property
    def predicted(self) -> list[Row]:
        return [row for row in self.rows if not row[1].failed]

    @cached_property
    def found(self) -> list[Row]:
        """The frames with a mask or a detection."""
        return [row for row in self.predicted if row[1].mask_area or row[1].box]

    @cached_property
    def key(self) -> Row:
        """The frame with the largest mask, else the surest detection, else the highest score."""

        def rank(row: Row) -> tuple[float, ...]:
            prediction, score = row[1], 0.0
            p = prediction.probabilities
            if p:
                score = float(positive_score(np.asarray(p), self.task)) if self.task.positive else max(p)
            return prediction.mask_area or 0, prediction.box_score or 0, score

        return max(self.predicted or self.rows, key=rank)

    @cached_property
    def summary(self) -> Prediction:
        """The key frame's sizes and box, with the class predicted from the mean probabilities.

        Frames that show nothing are left out of the mean unless all are such, since a sweep passes a lesion briefly.
        """
        key = self.key[1]
        if key.probabilities is None or key.threshold is None:
            return key
        counted = [prediction for _, prediction in self.found or self.predicted if prediction.probabilities]
        unfamiliar = None
        if key.unfamiliar is not None:
            unfamiliar = 2 * sum(bool(frame.unfamiliar) for frame in counted) >= len(counted)
        predicted, rule = joint_class(counted, self.task), None
        if predicted != joint_class(counted, self.task, rules=False):
            rule = next((frame.rule for frame in counted if frame.rule), "changed by a rule of the model")
        probabilities = mean_probabilities(counted).tolist()
        return replace(key, probabilities=probabilities, predicted=predicted, rule=rule, unfamiliar=unfamiliar)


def readings(cases: Sequence[Case], predictions: Sequence[Prediction], task: Task) -> list[Reading]:
    """Gather each file's rows. One that repeats a frame or a whole volume, as for a second lesion, starts another."""
    groups: dict[Hashable, list[Row]] = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for case, prediction in zip(cases, predictions, strict=True):
        alone = case.frame is None or prediction.slices is not None
        seen[case.image, case.frame] += 1
        groups[case.code if alone else (case.image, seen[case.image, case.frame])].append((case, prediction))
    return [Reading(rows, task) for rows in groups.values()]
