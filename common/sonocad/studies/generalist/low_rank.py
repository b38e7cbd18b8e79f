"""Low-rank fine-tuning of the backbone's blocks (LoRA, Hu et al. 2021)."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

RANK = 16


class LowRankUpdate(nn.Module):
    """A learnt change to one linear layer. It starts at nothing."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.down = nn.Linear(layer.in_features, RANK, bias=False)
        self.up = nn.Linear(RANK, layer.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def add_to_output(self, layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
        return output + self.up(self.down(inputs[0]))


class LowRankUpdates(nn.ModuleList):
    """One update for each linear layer of some blocks, whose own weights stay frozen until `merge`."""

    def __init__(self, blocks: nn.Module) -> None:
        super().__init__(LowRankUpdate(layer) for layer in _linear_layers(blocks))

    @contextmanager
    def applied_to(self, blocks: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for update, layer in self._pairs(blocks):
                hooks.enter_context(layer.register_forward_hook(update.add_to_output))
            yield

    @torch.no_grad()
    def merge(self, blocks: nn.Module) -> None:
        """Move the changes into the blocks, so that predicting costs no more than before."""
        for update, layer in self._pairs(blocks):
            layer.weight += update.up.weight @ update.down.weight
            update.up.weight.zero_()

    def _pairs(self, blocks: nn.Module) -> Iterator[tuple[LowRankUpdate, nn.Linear]]:
        updates = (module for module in self if isinstance(module, LowRankUpdate))
        return zip(updates, _linear_layers(blocks), strict=True)


def _linear_layers(blocks: nn.Module) -> list[nn.Linear]:
    return [module for module in blocks.modules() if isinstance(module, nn.Linear)]
