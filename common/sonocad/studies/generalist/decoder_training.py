"""The batches and the loss that train the finders and the refiners."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from sonocad.studies.generalist.model import MEMBERS
from sonocad.studies.generalist.training_set import Bench


class MemberBatches:
    """For each step, one batch for each member, from the annotated views outside that member's own part."""

    batch_axis = 1
    """Along which several processes share a step."""

    def __init__(self, *, bench: Bench, part: str, batch_size: int, least_steps: int) -> None:
        self.bench, self.part, self.batch_size = bench, part, batch_size
        # From the table alone, so that the schedule is known before any features are.
        views = bench.views * sum(bool(item["mask"]) for item in bench.items) * (MEMBERS - 1) / MEMBERS
        self.steps = max(least_steps, round(views / batch_size))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        self.bench.project(self.part)
        masks, pools = self._targets
        needed = self.steps * self.batch_size
        orders = [
            torch.cat([pool[torch.randperm(len(pool))] for _ in range(needed // len(pool) + 1)])[:needed]
            for pool in pools
        ]
        for chosen in torch.stack(orders).split(self.batch_size, dim=1):
            yield {"image": self.bench.tokens(self.part, chosen), "mask": masks[chosen] / 255}

    @cached_property
    def _targets(self) -> tuple[torch.Tensor, list[torch.Tensor]]:
        shots = self.bench.shots(self.part)
        targets = [self.bench.target(shot) for shot in shots]
        blank = 0 * next(target for target in targets if target is not None)
        known = torch.tensor([target is not None for target in targets])
        parts = torch.tensor([self.bench.examples[shot.example].part for shot in shots])
        # With very few masks, all may lie in one part. That member then has to learn from its own.
        pools = [others if (others := known & (parts != member)).any() else known for member in range(MEMBERS)]
        masks = torch.from_numpy(np.stack([blank if target is None else target for target in targets]))
        return masks, [pool.nonzero()[:, 0] for pool in pools]


class DecoderLoss(nn.Module):
    """Dice and cross-entropy for where the target is, and cross-entropy for whether there is one."""

    def forward(self, maps: torch.Tensor, targets: Mapping[str, torch.Tensor]) -> torch.Tensor:
        (where, presence), masks = maps.flatten(0, 1).flatten(2).unbind(1), targets["mask"].flatten(0, 1).flatten(1)
        held = masks.amax(1) > 0.5
        loss = 2 * F.binary_cross_entropy_with_logits(presence, masks)
        loss = loss + 0.2 * F.binary_cross_entropy_with_logits(presence.topk(16).values.mean(1), held.float())
        if held.any():
            where, masks = where[held], masks[held]
            drawn = where.sigmoid()
            dice = (2 * (drawn * masks).sum(1) + 1) / ((drawn + masks).sum(1) + 1)
            loss = loss + F.binary_cross_entropy_with_logits(where, masks) + 1 - dice.mean()
        return loss
