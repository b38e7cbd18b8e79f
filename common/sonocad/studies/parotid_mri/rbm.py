"""Restricted Boltzmann machines."""

import math

import torch
from torch import nn


class RBM(nn.Module):
    """Binary hidden units h over visible units v, with the energy -v'Wh - b'v - a'h.

    The visible units are binary, or with `gaussian` real with unit variance, for standardised input. The
    energy's second term is then |v - b|^2 / 2.
    """

    weights: torch.Tensor
    visible_bias: torch.Tensor
    hidden_bias: torch.Tensor

    def __init__(
        self, visible: int, hidden: int, *, gaussian: bool = False, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        self.gaussian = gaussian
        # With the customary 0.01, hardly any variance is left after three layers and a short training.
        spread = (1 if gaussian else 4) / visible**0.5
        self.register_buffer("weights", spread * torch.randn(visible, hidden, generator=generator, dtype=torch.float64))
        self.register_buffer("visible_bias", self.weights.new_zeros(visible))
        self.register_buffer("hidden_bias", self.weights.new_zeros(hidden))

    def forward(self, visible: torch.Tensor) -> torch.Tensor:
        """P(h = 1 | v)."""
        return torch.addmm(self.hidden_bias, visible, self.weights).sigmoid()

    def reconstruct(self, hidden: torch.Tensor) -> torch.Tensor:
        """The mean of v given h."""
        field = torch.addmm(self.visible_bias, hidden, self.weights.T)
        return field if self.gaussian else field.sigmoid()

    def contrastive_divergence(
        self, rows: torch.Tensor, *, steps: int = 1, generator: torch.Generator | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The mean log-likelihood's gradient in (W, b, a), estimated from `steps` rounds of Gibbs sampling."""
        seen = self(rows)
        visible, hidden = rows, seen
        for _ in range(steps):
            mean = self.reconstruct(_bernoulli(hidden, generator))
            if self.gaussian:
                visible = mean + torch.randn(mean.shape, generator=generator)
            else:
                visible = _bernoulli(mean, generator)
            hidden = self(visible)
        return (rows.T @ seen - visible.T @ hidden) / len(rows), (rows - visible).mean(0), (seen - hidden).mean(0)

    def fit(
        self,
        rows: torch.Tensor,
        *,
        epochs: int = 50,
        rate: float | None = None,
        momentum: float = 0.8,
        decay: float = 1e-3,
        steps: int = 1,
        batch_size: int = 256,
        generator: torch.Generator | None = None,
    ) -> None:
        """Gradient ascent. Unbounded visible units need, and by default get, a lower `rate`."""
        rate = (0.02 if self.gaussian else 0.1) if rate is None else rate
        # Start with each hidden unit undecided on the mean row.
        self.hidden_bias.copy_(-rows.mean(0) @ self.weights)
        tensors = self.weights, self.visible_bias, self.hidden_bias
        velocities = [torch.zeros_like(tensor) for tensor in tensors]
        for _ in range(epochs):
            for batch in rows[torch.randperm(len(rows), generator=generator)].tensor_split(
                math.ceil(len(rows) / batch_size)
            ):
                gradients = self.contrastive_divergence(batch, steps=steps, generator=generator)
                gradients[0].sub_(self.weights, alpha=decay)
                for tensor, velocity, gradient in zip(tensors, velocities, gradients, strict=True):
                    tensor.add_(velocity.mul_(momentum).add_(gradient), alpha=rate)


def _bernoulli(chance: torch.Tensor, generator: torch.Generator | None) -> torch.Tensor:
    return (torch.rand(chance.shape, generator=generator) < chance).to(chance)
