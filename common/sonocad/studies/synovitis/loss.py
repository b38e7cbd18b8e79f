"""The grader's loss."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn


class AuxiliaryLoss(nn.Module):
    """Cross-entropy of `logits`, plus `weight` times that of each of the `auxiliary` classifiers."""

    def __init__(self, *, weight: float, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.weight = weight
        self.entropy = nn.CrossEntropyLoss(label_smoothing=label_smoothing)

    def forward(self, outputs: Mapping[str, Any], targets: Mapping[str, torch.Tensor]) -> torch.Tensor:
        auxiliary = sum(self.entropy(logits, targets["label"]) for logits in outputs.get("auxiliary", ()))
        return self.entropy(outputs["logits"], targets["label"]) + self.weight * auxiliary
