"""The vision transformer in PyTorch: the one definition that every engine runs or is converted from."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from sonocad.networks.pretrained import load_pretrained


@cache
def pretrained_transformer(name: str, sha256: str) -> Any:
    """The timm model, shared within the process. Copy it before changing or moving it."""
    # Building a model draws random numbers, which must not depend on whether it was built before.
    with torch.random.fork_rng(devices=[]):
        return load_pretrained(name, sha256=sha256, dynamic_img_size=True)


class Backbone(nn.Module):
    """Turns uint8 views (batch, side, side) into tokens (batch, 1 + patches, channels), the class token first.

    The output of each block in `outputs` is normalised, and they stand side by side along the channels.
    `tuned` replaces as many of the last blocks that are used. All other weights are copies.
    """

    mean: torch.Tensor
    std: torch.Tensor
    class_token: torch.Tensor
    positions: torch.Tensor

    def __init__(self, transformer: Any, *, side: int, outputs: Sequence[int], tuned: Sequence[nn.Module] = ()) -> None:
        from timm.layers import resample_abs_pos_embed

        super().__init__()
        self.side, self.outputs = side, tuple(outputs)
        self.embedding = copy.deepcopy(transformer.patch_embed.proj)
        frozen = transformer.blocks[: max(outputs) + 1 - len(tuned)]
        self.blocks: Any = nn.ModuleList([*copy.deepcopy(frozen), *tuned])
        grid = side // transformer.patch_embed.patch_size[0]
        self.register_buffer("positions", resample_abs_pos_embed(transformer.pos_embed.detach(), [grid, grid]))
        self.register_buffer("class_token", transformer.cls_token.detach().clone())
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(transformer.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        patches = self.embedding((views[:, None] / 255 - self.mean) / self.std).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(patches), -1, -1), patches], 1) + self.positions
        outputs = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.outputs:
                outputs.append(F.layer_norm(tokens.float(), (self.embedding.out_channels,)))
        return torch.cat(outputs, -1)
