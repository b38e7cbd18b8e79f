"""One batch on several processes, with the gradient that one process would get.

DistributedDataParallel averages the processes' gradients. That alone gives another result, since batch norm and
losses such as Dice look at the batch as a whole. So the statistics are pooled, and the loss sees all outputs.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode


class SharedInferer:
    """Takes the place of a trainer's inferer. Each process is given the whole batch, and runs its own share.

    Args:
        axis: that of the cases, in the input and in the outputs. Further arguments are lists with an item for
            each case. An output without axes is a mean over the cases, such as a detector's loss.
    """

    def __init__(
        self, inferer: Callable[..., Any], network: nn.Module, optimizer: Any, *, group: Any, axis: int = 0
    ) -> None:
        self.group, self.axis = group, axis
        # Gradients are exchanged for the parameters that need one now, so only for those that this stage trains.
        trained = {parameter for part in optimizer.param_groups for parameter in part["params"]}
        others = [one for one in network.parameters() if one.requires_grad and one not in trained]
        for parameter in others:
            parameter.requires_grad_(False)
        # All processes start from one state, and keep their buffers equal. PyTorch has renamed the switch.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        self.parallel = DistributedDataParallel(
            _Pass(inferer, network), process_group=group, find_unused_parameters=True, init_sync=False, **options
        )
        for parameter in others:
            parameter.requires_grad_()
        # A false alarm for 1 x 1 convolutions, whose strides differ only along axes of length 1.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def __call__(self, inputs: torch.Tensor, network: nn.Module, *args: Any, **kwargs: Any) -> Any:
        count, rank, size = inputs.shape[self.axis], self.group.rank(), self.group.size()
        if count < size:
            # Too few cases to share out. Each process runs them all, and the mean of equal gradients is the same.
            return self.parallel(inputs, *args, **kwargs)
        start, end = count * rank // size, count * (rank + 1) // size

        def whole(output: Any) -> Any:
            if isinstance(output, Mapping):
                return {name: whole(part) for name, part in output.items()}
            if isinstance(output, list | tuple):
                return [whole(part) for part in output]
            if output.ndim:
                own = F.pad(output, (0, 0) * (output.ndim - 1 - self.axis) + (start, count - end))
            else:
                own = output.to(inputs.device) * (end - start) / count
            # The value is everyone's. The gradient is this share's, times `size` since it is going to be averaged.
            return _Sum.apply(own.detach(), self.group) + size * (own - own.detach())

        with _PooledBatchNorm(self.group):
            share = inputs.narrow(self.axis, start, end - start)
            outputs = self.parallel(share, *(items[start:end] for items in args), **kwargs)
        return whole(outputs)


class _Pass(nn.Module):
    """DistributedDataParallel must see the whole pass as one `forward`, and an inferer may call any method."""

    def __init__(self, inferer: Callable[..., Any], network: nn.Module) -> None:
        super().__init__()
        self.inferer, self.network = inferer, network
        # Whether a pass uses all parameters depends on the stage and the batch. If it does, PyTorch prints a warning.
        self.unused = nn.Parameter(next(network.parameters()).new_zeros(1))

    def forward(self, inputs: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.inferer(inputs, self.network, *args, **kwargs)


class _Sum(torch.autograd.Function):
    """The sum over all processes."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, group: Any) -> torch.Tensor:
        context.group = group
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format), group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _Sum.apply(gradient, context.group), None


class _PooledBatchNorm(TorchFunctionMode):
    """What `SyncBatchNorm` does, on CPUs too, and without a change to the network's modules."""

    def __init__(self, group: Any) -> None:
        super().__init__()
        self.group = group

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.batch_norm and kwargs.pop("training", False):
            return self._normalise(*args, **kwargs)
        return function(*args, **kwargs or {})

    def _normalise(
        self, values: torch.Tensor, *running: Any, weight: Any, bias: Any, momentum: float, eps: float
    ) -> torch.Tensor:
        exact, axes = values.to(torch.promote_types(values.dtype, torch.float32)), (0, *range(2, values.ndim))
        variance, mean = (one.double() for one in torch.var_mean(exact, axes, correction=0))
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * (values.numel() // len(mean))
        count, total, squares = _Sum.apply(moments, self.group)
        mean, variance = total / count, (squares / count - (total / count) ** 2).clamp(min=0)
        for stored, seen in zip(running, (mean, variance * count / (count - 1)), strict=True):
            if stored is not None:
                stored.lerp_(seen.detach().to(stored), momentum)
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        scale, shift = (one.to(exact).view(-1, *[1] * (values.ndim - 2)) for one in (scale, shift))
        return torch.addcmul(shift, exact, scale).to(values.dtype)
