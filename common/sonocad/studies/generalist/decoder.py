"""The small network that draws on the backbone's tokens."""

import torch
import torch.nn.functional as F
from torch import nn

SUBPIXELS = 4
"""Output pixels along each side of a token."""
TOKEN_DROPOUT = 0.15
"""The share of tokens that are blanked in training, so that no single patch decides."""


class _Convolution(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.convolution = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens + self.convolution(F.gelu(self.norm(tokens)).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class _Attention(nn.Module):
    """Lets a candidate be weighed against the others in its scan."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.key_value, self.out = (
            nn.Linear(width, width),
            nn.Linear(width, 2 * width),
            nn.Linear(width, width),
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = self.norm(tokens)
        # Keys from a grid of half the side cost a quarter as much.
        coarse = F.avg_pool2d(normed.permute(0, 3, 1, 2), 2, ceil_mode=True).flatten(2).transpose(1, 2)
        keys, values = self.key_value(coarse).chunk(2, -1)
        weights = (self.query(normed).flatten(1, 2) @ keys.transpose(1, 2) / tokens.shape[-1] ** 0.5).softmax(-1)
        return tokens + self.out(weights @ values).view_as(tokens)


class Decoder(nn.Module):
    """Turns tokens (batch, row, column, channels) into two maps of logits for each structure, 4 times as fine.

    The first map is where the target is, supposing that there is one; it learns from views that hold a target.
    The second is whether there is one at all, and learns from every view. One map for both would learn to hedge.
    """

    def __init__(self, channels: int, *, width: int, structures: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.dropout = dropout
        self.embed = nn.Linear(channels, width)
        self.body = nn.Sequential(
            _Convolution(width, 1), _Attention(width), _Convolution(width, 2), _Convolution(width, 1)
        )
        self.out = nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, 2 * structures * SUBPIXELS**2))
        nn.init.constant_(self.out.get_parameter("2.bias"), -2.0)
        self.to(memory_format=torch.channels_last)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.training:
            kept = torch.rand_like(tokens[:, :1, :1]) > self.dropout
            tokens = tokens * (kept.to(tokens.dtype) / (1 - self.dropout))
            tokens = tokens * (torch.rand_like(tokens[..., :1]) > TOKEN_DROPOUT)
        return F.pixel_shuffle(self.out(self.body(self.embed(tokens))).permute(0, 3, 1, 2), SUBPIXELS).float()
