"""The breast study's segmenting autoencoder, which has no skip connections."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.nets import AutoEncoder
from torch import nn

from sonocad.errors import Refusal
from sonocad.networks.backbones import build_blocks, parameter_groups

LATENT = 16
SCRATCH = "scratch"

_STRIDE = 16
_HIDDEN = (360, 64)  # at 512 px, this comes near the paper's 190 million weights


class LesionAutoEncoder(AutoEncoder):
    """All that the decoder knows of a scan passes through `LATENT` features.

    With the encoder "scratch" they are that many numbers, behind dense layers. With a ResNet they are that many
    coarse maps.
    """

    def __init__(self, *, encoder: str, image_size: Sequence[int], pretrained: bool = False) -> None:
        if any(side % _STRIDE for side in image_size):
            raise Refusal(f"The setting 'image_size' is {list(image_size)}. Each side must be a multiple of {_STRIDE}.")
        if encoder == SCRATCH:
            super().__init__(2, 1, 1, (16, 32, 64, 128, 256), (1, 2, 2, 2, 2), act="relu", norm="batch")
            shape = (self.encoded_channels, *(side // _STRIDE for side in image_size))
            widths = (math.prod(shape), *_HIDDEN, LATENT)
            self.encode.extend([nn.Flatten(), *_dense(widths)[:-1], nn.Unflatten(1, (LATENT, 1, 1))])
            self.intermediate = nn.Sequential(nn.Flatten(), *_dense(widths[::-1]), nn.Unflatten(1, shape))
        else:
            super().__init__(2, 1, 1, (32, 64, LATENT), (2, 2, 2), act="relu", norm="batch", num_res_units=1)
            blocks = build_blocks(encoder, pretrained=pretrained)[:-1]
            self.encode = nn.Sequential(
                blocks, nn.Conv2d(256, LATENT, 3, padding=1, bias=False), nn.BatchNorm2d(LATENT)
            )
        self.to(memory_format=torch.channels_last)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mask's logits, and the latent code as (batch, LATENT, rows, columns)."""
        code = self.encode(image)
        logits = self.decode(self.intermediate(code)).float()
        # Most pixels are background. Starting there spares a short schedule its first few epochs.
        return F.interpolate(logits, image.shape[-2:], mode="bilinear") - 2, code.float()

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        pretrained = self.encode[0] if isinstance(self.intermediate, nn.Identity) else nn.Identity()
        return parameter_groups(self, pretrained=pretrained, learning_rate=learning_rate)


def _dense(widths: Sequence[int]) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
