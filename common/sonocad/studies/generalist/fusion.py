"""The fusion head, which turns the evidence on a scan into its diagnosis.

Two kernel heads give scores. One sees only the crop of the best candidate. The other sees the whole scan, which
makes it the better one on a known scanner, and the one that fails in silence on another. So its weight shrinks as
the scan gets less like the training scans.
"""

from dataclasses import dataclass

import torch
from torch import nn

from sonocad.heads import KernelRidge, Logistic, Projection

FAMILIAR, UNFAMILIAR = 0.8, 0.98
"""Quantiles of the novelty of held-out training scans: trust falls from the first, and the flag is raised past
the second."""


@dataclass(frozen=True)
class Scores:
    """The heads' raw scores, with one row for each scan."""

    scan: torch.Tensor
    """One for each class, then one for the presence of a target."""
    novelty: torch.Tensor
    crop: torch.Tensor
    """One for each class. Like `real`, it is all 0 in a model without masks."""
    real: torch.Tensor
    """The best candidate's log-odds of being real."""


class FusionHead(nn.Module):
    texture: torch.Tensor
    """The scan features by which novelty is measured, as the residual of their projection `novelty`."""
    novelty_range: torch.Tensor
    empty_class: torch.Tensor
    """The class whose scans have no target, or -1."""

    def __init__(self, *, classes: int, scan_features: int, crop_features: int, block_width: int, blocks: int) -> None:
        super().__init__()
        # The class token and mean token of the earliest block: later ones see less of organ and scanner.
        starts = torch.tensor([0, blocks * block_width])
        self.register_buffer("texture", (starts[:, None] + torch.arange(block_width)).flatten(), persistent=False)
        self.novelty = Projection(2 * block_width, 32)
        self.scan_head = KernelRidge(scan_features, classes + 1)
        self.crop_head = KernelRidge(crop_features, classes) if crop_features and classes else None
        self.presence, self.local_presence = Logistic(2, 2), Logistic(1, 2)
        self.diagnosis, self.local_diagnosis = Logistic(2 * classes, classes), Logistic(classes, classes)
        self.register_buffer("novelty_range", torch.tensor([0.0, 1.0]))
        self.register_buffer("empty_class", torch.tensor(-1))

    def forward(self, scores: Scores) -> tuple[torch.Tensor, torch.Tensor]:
        """Class logits, and the log-probabilities that there is no target and that there is one."""
        low, high = self.novelty_range
        trust = ((high - scores.novelty) / (high - low).clamp(min=1e-6)).clamp(0, 1)[:, None]
        alone, both = self.local_presence(scores.real[:, None]), self.presence(_presence_rows(scores))
        presence = torch.lerp(alone, both, trust).log_softmax(-1)
        logits = self.diagnosis(_diagnosis_rows(scores))
        if self.crop_head is not None:
            # Elsewhere the whole scan still ranks lesions usefully; it is its level that drifts. It keeps half.
            logits = torch.lerp(self.local_diagnosis(scores.crop), logits, (1 + trust) / 2).log_softmax(-1)
        if self.empty_class >= 0:
            empty = torch.arange(logits.shape[1], device=logits.device) == self.empty_class
            logits = torch.where(empty, presence[:, :1], logits + presence[:, 1:])
        return logits, presence

    def fit(self, scores: Scores, labels: torch.Tensor, has_target: torch.Tensor) -> None:
        """Weigh the heads by their held-out scores. An unknown label or `has_target` is -1."""
        self.novelty_range.copy_(scores.novelty.quantile(scores.novelty.new_tensor([FAMILIAR, UNFAMILIAR])))
        known = has_target >= 0
        self.presence.fit(_presence_rows(scores)[known], has_target[known])
        self.local_presence.fit(scores.real[known, None], has_target[known])
        known = (labels >= 0) & (labels != self.empty_class)
        self.diagnosis.fit(_diagnosis_rows(scores)[known], labels[known])
        self.local_diagnosis.fit(scores.crop[known], labels[known])


def _presence_rows(scores: Scores) -> torch.Tensor:
    return torch.stack([scores.real, scores.scan[:, -1]], 1)


def _diagnosis_rows(scores: Scores) -> torch.Tensor:
    return torch.cat([scores.scan[:, :-1], scores.crop], 1)
