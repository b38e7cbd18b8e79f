"""Heads whose tensors take their shapes from the data."""

from typing import Any

import torch
from torch import nn


class Fitted(nn.Module):
    """A head whose buffers start empty. `Model.sizes` records their shapes, so that a stored model is built to fit."""

    def declare(self, *names: str, dtype: torch.dtype = torch.float64) -> None:
        """In a constructor: add buffers that `store` will fill."""
        for name in names:
            self.register_buffer(name, torch.zeros(0, dtype=dtype))

    def store(self, **values: Any) -> None:
        """Replace declared buffers by arrays, tensors or numbers of any shape."""
        for name, value in values.items():
            buffer = self.get_buffer(name)
            tensor = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=buffer.dtype)
            setattr(self, name, tensor.to(buffer).clone(memory_format=torch.contiguous_format))
