"""Cases with columns and predictions, without any scan."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from sonocad.cohort import Case, Task
from sonocad.inference import Prediction

TWO = Task(classes=("benign", "malignant"), positive="malignant")


def cases_with(labels, **columns):
    """One patient for each label. A cell of None is empty."""
    return [
        Case(
            name=f"{row}.png",
            image=Path(),
            where=f"row {row}",
            code=f"case-{row:04d}",
            label=label,
            patient=str(row),
            group=row,
            extra={name: str(cells[row]) for name, cells in columns.items() if cells[row] is not None},
        )
        for row, label in enumerate(labels)
    ]


def simulated(count, random):
    """Who is positive, their labels, and the calibrated probabilities of a model with an AUC of 0.8."""
    positive = random.random(count) < 0.5
    scores = expit(1.2 * (1.2 * (positive - 0.5) + random.normal(size=count)))
    return positive, [TWO.classes[int(one)] for one in positive], np.column_stack([1 - scores, scores])


def predicted(cases, probabilities, task=TWO):
    predictions = [Prediction(probabilities=list(own), threshold=0.5) for own in probabilities]
    for prediction in predictions:
        prediction.decide(task)
    return list(zip(cases, predictions, strict=True))
