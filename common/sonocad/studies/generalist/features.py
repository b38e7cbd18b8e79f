"""The backbone's features of views, computed or taken from the feature cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sonocad.parallel import each
from sonocad.studies.generalist.encoder import Encoder, Engine
from sonocad.studies.generalist.feature_cache import FeatureCache
from sonocad.studies.generalist.views import PreparedScan, View

GPU_BATCH = 32
_RECIPE = 2
"""Part of every cache key. Raise it when a view or its features would come out differently."""
_STEPS = 28
"""Of the 8-bit scale, for each unit of a value's square root. A few channels are many times larger than the rest."""


@dataclass(frozen=True)
class Features:
    """The features of one view, with the chosen blocks side by side."""

    class_token: torch.Tensor
    """(channels,)."""
    tokens: torch.Tensor
    """(row, column, channels)."""

    def mean_with_mirrored(self, mirrored: "Features") -> "Features":
        return Features((self.class_token + mirrored.class_token) / 2, (self.tokens + mirrored.tokens.flip(1)) / 2)


class FeatureExtractor:
    """Features are rounded to 8 bits whether or not they are cached, so a cache never changes a result."""

    def __init__(self, encoder: Encoder, *, engine: Engine, cache: FeatureCache | None = None) -> None:
        self.encoder, self.engine, self.cache = encoder, engine, cache
        on_cpu = encoder.uses_int8(engine) or encoder.placement.is_cpu
        self.batch_size = 1 if on_cpu else GPU_BATCH
        """How many views the backbone takes at once. On a CPU, each core takes a view of its own instead."""

    def __call__(self, views: Sequence[tuple[PreparedScan, View]]) -> list[Features]:
        """The views must all have one size."""
        batches = [views[start : start + self.batch_size] for start in range(0, len(views), self.batch_size)]
        return [features for batch in each(self.batch, batches) for features in batch]

    def batch(self, views: Sequence[tuple[PreparedScan, View]]) -> list[Features]:
        """Like a call, in this thread and in one pass of the backbone."""
        side = views[0][1].size
        stored: list[Any] = [self.cache.read(self._key(*pair)) if self.cache else None for pair in views]
        missing = [index for index, values in enumerate(stored) if values is None]
        if missing:
            pixels = np.stack([views[index][0].render(views[index][1]) for index in missing])
            for index, tokens in zip(missing, self.encoder.runner(side, self.engine)(pixels), strict=True):
                stored[index] = _pack(tokens)
                if self.cache:
                    self.cache.write(self._key(*views[index]), stored[index])
        grid = side // self.encoder.patch
        unpacked = [_unpack(values).view(-1, self.encoder.channels) for values in stored]
        return [Features(tokens[0], tokens[1:].view(grid, grid, -1)) for tokens in unpacked]

    def _key(self, scan: PreparedScan, view: View) -> tuple[Any, ...]:
        return _RECIPE, self._identity, scan.digest, view

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        # Worked out on first use, which comes after any fine-tuning.
        return self.encoder.identity(self.engine)


def _pack(values: torch.Tensor) -> np.ndarray:
    return values.abs().sqrt_().mul_(_STEPS).round_().clamp_(max=127).copysign_(values).to(torch.int8).numpy()


def _unpack(packed: np.ndarray) -> torch.Tensor:
    values = torch.from_numpy(packed.astype(np.float32))
    return values.mul_(values.abs()).mul_(1 / _STEPS**2)
