"""The frozen vision transformer."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from sonocad.errors import Refusal
from sonocad.networks.precision import has_bfloat16
from sonocad.networks.pretrained import load_pretrained, weights_digest
from sonocad.studies.generalist.feature_cache import FeatureCache
from sonocad.studies.generalist.views import Scene, View

_RECIPE = 1
"""Part of every cache key. Raise it when a view or its features would come out differently."""


@dataclass(frozen=True)
class Features:
    """Of one view, with the chosen blocks side by side."""

    summary: torch.Tensor
    """The class token, (channels,)."""
    tokens: torch.Tensor
    """(row, column, channels)."""


class Encoder(nn.Module):
    """Gives the features of views. The pretrained weights stay out of the state dict; fine-tuned blocks are in it.

    Features are rounded to 8 bits whether or not they are cached, so a cache never changes a result.
    """

    def __init__(self, *, name: str, sha256: str, blocks: Sequence[int], tuned_blocks: int = 0) -> None:
        super().__init__()
        self.name, self.sha256, self.blocks = name, sha256, tuple(blocks)
        backbone = _pretrained(name, sha256)
        if backbone.num_prefix_tokens != 1 or not tuned_blocks <= max(blocks) + 1 <= len(backbone.blocks):
            raise Refusal(f"The backbone needs one class token and the blocks that are named. {name!r} does not fit.")
        self.patch: int = backbone.patch_embed.patch_size[0]
        self.channels: int = backbone.embed_dim * len(blocks)
        self.first_tuned = max(blocks) + 1 - tuned_blocks
        self.tuned = copy.deepcopy(nn.ModuleList(backbone.blocks[self.first_tuned : max(blocks) + 1]))
        self.register_buffer("_place", torch.zeros(0), persistent=False)
        self.cache: FeatureCache | None = None
        """Set while training. Predicting new scans leaves nothing on disk."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """uint8 (batch, row, column) to (batch, 1 + tokens, channels), each block's output normalised."""
        device = self.get_buffer("_place").device
        return self._through(_running(self.name, self.sha256, device), pixels, pixels.shape[-1])

    def exact(self, side: int) -> Callable[[torch.Tensor], torch.Tensor]:
        """`forward` for views of one size, on the CPU and in float32 throughout."""
        _positions(self.name, self.sha256, side // self.patch)  # now, since a tracer would record the resampling
        return partial(self._through, _pretrained(self.name, self.sha256), side=side)

    def _through(self, backbone: Any, pixels: torch.Tensor, side: int) -> torch.Tensor:
        device = backbone.cls_token.device
        mean, std = (torch.tensor(backbone.pretrained_cfg[key], device=device).view(3, 1, 1) for key in ("mean", "std"))
        image = (pixels.to(device)[:, None] / 255 - mean) / std
        dtype = backbone.cls_token.dtype
        tokens = backbone.patch_embed(image.to(dtype)).flatten(1, 2)
        tokens = torch.cat([backbone.cls_token.expand(len(tokens), -1, -1), tokens], 1)
        tokens = tokens + _positions(self.name, self.sha256, side // self.patch).to(tokens)
        chosen = []
        for index in range(max(self.blocks) + 1):
            if index < self.first_tuned:
                tokens = backbone.blocks[index](tokens)
            else:
                tokens = self.tuned[index - self.first_tuned](tokens.float())
            if index in self.blocks:
                chosen.append(F.layer_norm(tokens.float(), (backbone.embed_dim,)))
        return torch.cat(chosen, -1)

    def features(self, scene: Scene, view: View) -> Features:
        key = self.cache and (self._identity, scene.digest, view)
        packed = self.cache.read(key) if self.cache else None
        if packed is None:
            # One view at a time: in a batch, the rounding would depend on its neighbours.
            with torch.no_grad():
                packed = _pack(self(torch.from_numpy(scene.render(view))[None])[0].cpu())
            if self.cache:
                self.cache.write(key, packed)
        values, side = _unpack(packed), view.size // self.patch
        return Features(values[0], values[1:].view(side, side, -1))

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        """All besides the view that decides its features. Fine-tuning ends before the first are asked for."""
        precision = self.get_buffer("_place").device.type, has_bfloat16()
        return _RECIPE, self.sha256, weights_digest(self.tuned.state_dict()), self.first_tuned, self.blocks, precision


def _pack(values: torch.Tensor) -> np.ndarray:
    """int8, on a square-root scale: a few channels are many times larger than the rest."""
    return (values.sign() * values.abs().sqrt() * 28).round().clamp(-127, 127).to(torch.int8).numpy()


def _unpack(packed: np.ndarray) -> torch.Tensor:
    values = torch.from_numpy(packed).float()
    return values.mul_(values.abs()).mul_(1 / 28**2)


@cache
def _pretrained(name: str, sha256: str) -> Any:
    # Building a model draws random numbers, which must not depend on whether it was built before.
    with torch.random.fork_rng(devices=[]):
        return load_pretrained(name, sha256=sha256, dynamic_img_size=True)


@cache
def _running(name: str, sha256: str, device: torch.device) -> Any:
    backbone = copy.deepcopy(_pretrained(name, sha256)).to(device)
    if device.type == "cpu" and has_bfloat16():
        # In bfloat16, two plain matrix products are twice as fast as PyTorch's fused attention for CPUs.
        for block in backbone.blocks:
            block.attn.fused_attn = False
        backbone.bfloat16()
    return backbone


@cache
def _positions(name: str, sha256: str, side: int) -> torch.Tensor:
    from timm.layers import resample_abs_pos_embed

    return resample_abs_pos_embed(_pretrained(name, sha256).pos_embed, [side, side])
