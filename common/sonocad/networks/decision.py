"""From raw class scores to calibrated probabilities, and from those to a predicted class."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import nn

from sonocad.cohort import Task

Threshold = float | Literal["balanced"]
Part = Literal["train", "validation"]

RULES = ("no lesion was found", "a lesion was found", "the scan is unlike the training scans")
"""The reasons for which a model may rule classes out, whatever their probabilities."""

# Standard deviations of the priors on the log of the scale and on each bias. A validation part may have
# twenty cases, all predicted right, and the unpenalised fit would then be infinitely sure.
_SCALE_PRIOR, _BIAS_PRIOR = 0.5, 0.35


class Decision(nn.Module):
    """p = softmax(scale * logits + bias). The positive class is predicted from a score of `threshold` up."""

    scale: torch.Tensor
    bias: torch.Tensor
    threshold: torch.Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("threshold", torch.tensor(0.5))
        self.held_out: dict[str, Any] = {}
        """What `note_held_out` was last given. It goes into the checkpoints of training, and never into a model."""

    @property
    def fitted(self) -> bool:
        return bool(self.scale != 1 or self.bias.any())

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return (self.scale * logits.float() + self.bias).softmax(-1)

    def note_held_out(
        self, logits: np.ndarray, labels: np.ndarray, *, part: Part = "train", rows: Sequence[int] | None = None
    ) -> None:
        """Keep held-out logits for the covariates' models and the operating point, which are fitted after all stages.

        `rows` are their cases' places in the datalist of that `part`. By default they are all its labelled rows.
        """
        if len(labels):
            places = None if rows is None else list(map(int, rows))
            self.held_out = {"part": part, "rows": places, "logits": logits.tolist(), "labels": labels.tolist()}

    def fit(self, logits: np.ndarray, labels: np.ndarray, *, task: Task, threshold: Threshold, **cases: Any) -> None:
        """Fit to logits of cases that the network has not learnt from. `cases` says which, as for `note_held_out`.

        A "balanced" threshold is the share of positive cases. For calibrated probabilities that maximises
        sensitivity plus specificity, and it is far steadier than the best cut through a few dozen cases.
        """
        self.note_held_out(logits, labels, **cases)
        logits = logits.astype(np.float64)

        def loss(weights: np.ndarray) -> float:
            fitted = log_softmax(np.exp(weights[0]) * logits + weights[1:], axis=1)
            prior = (weights[0] / _SCALE_PRIOR) ** 2 + ((weights[1:] / _BIAS_PRIOR) ** 2).sum()
            return prior / 2 - fitted[np.arange(len(labels)), labels].sum()

        if len(labels):
            weights = minimize(loss, np.zeros(1 + len(self.bias)), method="L-BFGS-B").x
            self.scale.fill_(np.exp(weights[0]))
            self.bias.copy_(torch.from_numpy(weights[1:]))
        if task.positive is not None:
            share = ((labels == task.positive_index).sum() + 1) / ((labels != task.normal_index).sum() + 2)
            self.threshold.fill_(share if threshold == "balanced" else threshold)


def positive_score(probabilities: np.ndarray, task: Task) -> np.ndarray:
    assert task.positive_index is not None
    return class_score(probabilities, task.positive_index, task)


def class_score(probabilities: np.ndarray, index: int, task: Task) -> np.ndarray:
    """A class's probability or, beside a normal class, its share of the probability of any lesion."""
    if task.normal_index is None:
        return probabilities[..., index]
    lesion = np.delete(probabilities, task.normal_index, axis=-1).sum(-1)
    return probabilities[..., index] / np.maximum(lesion, np.finfo(float).tiny)


def call(probabilities: np.ndarray, *, task: Task, threshold: float, ruled_out: Collection[int] = ()) -> int:
    """The index of the class to predict. Normal must be likelier than all the lesions together.

    If the probabilities point to a class that is `ruled_out`, the choice is made again among the other classes.
    """
    allowed = list(range(len(probabilities)))
    choice = _choose(probabilities, allowed, task, threshold)
    if choice not in ruled_out:
        return choice
    allowed = [index for index in allowed if index not in ruled_out]
    remaining = np.zeros(len(probabilities))
    remaining[allowed] = np.maximum(probabilities[allowed], 1e-30)
    return _choose(remaining / remaining.sum(), allowed, task, threshold)


def _choose(probabilities: np.ndarray, allowed: list[int], task: Task, threshold: float) -> int:
    normal, positive = task.normal_index, task.positive_index
    if normal is not None and probabilities[normal] > 0.5:
        return normal
    others = [index for index in allowed if index not in (normal, positive)]
    if positive is not None and (not others or positive_score(probabilities, task) >= threshold):
        return positive
    return others[probabilities[others].argmax()]


def rule_outputs(reason: str, ruled_out: Collection[int], classes: int) -> dict[str, torch.Tensor]:
    """The outputs, for a batch of one image, by which an inferer rules classes out. `reason` is one of `RULES`."""
    flags = [index in ruled_out for index in range(classes)]
    return {"rule": torch.tensor([RULES.index(reason)]), "ruled_out": torch.tensor([flags])}
