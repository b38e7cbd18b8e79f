"""The losses of networks that classify and outline."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from ignite.metrics import Average
from monai.losses import DiceLoss
from torch import nn


class JointLoss(nn.Module):
    """a * class cross-entropy + b * Dice loss + c * pixel cross-entropy, for `weights` (a, b, c).

    Each term covers only the cases that have its annotation: a missing mask is not an empty one.
    Dice is taken over the whole batch, since an image without a lesion has no Dice of its own to improve. With
    `per_image` it is the mean over the images that have one, so that small lesions count as much as large ones.
    """

    def __init__(
        self, *, weights: tuple[float, float, float], label_smoothing: float = 0.0, per_image: bool = False
    ) -> None:
        super().__init__()
        self.weights = weights
        self.label_smoothing = label_smoothing
        self.dice = DiceLoss(sigmoid=True, batch=not per_image)

    def forward(self, outputs: Mapping[str, torch.Tensor], targets: Mapping[str, torch.Tensor]) -> torch.Tensor:
        class_weight, dice_weight, pixel_weight = self.weights
        # Tied to the outputs, so that a batch without any annotation can still be stepped through.
        loss = torch.stack([0 * output.sum() for output in outputs.values()]).sum()
        if "logits" in outputs and (targets["label"] >= 0).any():
            labelled = targets["label"] >= 0
            logits, labels = outputs["logits"][labelled], targets["label"][labelled]
            loss = loss + class_weight * F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        if "mask" in outputs and targets["has_mask"].any():
            outlined = targets["has_mask"]
            logits, masks = outputs["mask"][outlined], targets["mask"][outlined].clamp(0, 1)
            scored = masks.flatten(1).any(1) | self.dice.batch
            if scored.any():
                loss = loss + dice_weight * self.dice(logits[scored], masks[scored])
            loss = loss + pixel_weight * F.binary_cross_entropy_with_logits(logits, masks)
        return loss


class ValidationLoss(Average):
    """The mean loss over an evaluator's batches, for the learning curves."""

    def __init__(self, *, loss: Callable[[Any, Any], torch.Tensor]) -> None:
        super().__init__(output_transform=lambda output: float(loss(output["pred"], output["label"])))
