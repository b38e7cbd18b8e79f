"""The process group under torchrun. Without torchrun, there is one process, and its rank is 0."""

import atexit
import inspect
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import ignite.distributed as idist
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from sonocad.bundle import Config
from sonocad.errors import SonocadError
from sonocad.exits import INTERRUPTED, REFUSED

Value = TypeVar("Value")

TIMEOUT = timedelta(days=365)
"""Rank 0 may fit or test a model alone for hours. A process that ends is noticed at once."""


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@contextmanager
def process_group() -> Iterator[None]:
    """Join torchrun's other processes, if there are any. If one of them ends, only rank 0 says so."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    try:
        _join()
        yield
    except KeyboardInterrupt:
        if rank() > 0:
            raise SystemExit(INTERRUPTED) from None
        raise
    except RuntimeError as error:
        # Gloo's errors have no type of their own.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        if rank() > 0:
            raise SystemExit(REFUSED) from None
        raise SonocadError("Another of torchrun's processes has ended. The same command resumes.") from error


def from_rank_0(value: Value) -> Value:
    """Give every rank the value that rank 0 passes."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def torchrun_problems(config: Config) -> list[str]:
    """The reasons why `config` cannot run on this process group."""
    if world_size() == 1:
        return []
    if not config["distributed"]:
        remedy = "Add the overlay multi_gpu_train"
        if not (config.folder / "configs" / "multi_gpu_train.json").is_file():
            remedy = "This bundle has no overlay multi_gpu_train. Start it without torchrun"
        return [f"torchrun has started {world_size()} processes for a config that is meant for one. {remedy}."]
    device, processes = torch.device(config.build()["device"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type not in ("cpu", "cuda") or device.index is not None:
        return [f"Under torchrun the device cannot be {device}. Choose the GPUs with CUDA_VISIBLE_DEVICES."]
    gpus = torch.cuda.device_count()
    if device.type == "cuda" and processes > gpus:
        return [f"{processes} processes need a GPU each, and this machine has {gpus}. Lower --nproc-per-node."]
    return []


class ParallelInferer:
    """Run a trainer's inferer under `DistributedDataParallel`, with `SyncBatchNorm` on GPUs.

    All ranks must start from the same weights.
    """

    def __init__(self, inferer: Callable[..., Any], network: nn.Module, optimizer: Any, device: torch.device) -> None:
        group = None
        if device.type == "cuda":
            group = _gpu_group()
            sync_batch_norm(network, group)
        # Gradients are exchanged for the parameters that require one now, so hide those of other stages.
        trained = {parameter for one in optimizer.param_groups for parameter in one["params"]}
        others = [one for one in network.parameters() if one.requires_grad and one not in trained]
        for parameter in others:
            parameter.requires_grad_(False)
        # Fitted heads need not be sent with every batch. PyTorch has renamed the switch.
        renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        options: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
        self.parallel = DistributedDataParallel(
            _Forward(inferer, network), process_group=group, find_unused_parameters=True, init_sync=False, **options
        )
        for parameter in others:
            parameter.requires_grad_()
        # A false alarm for 1 x 1 convolutions, whose strides differ only along axes of length 1.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def __call__(self, inputs: torch.Tensor, network: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return self.parallel(inputs, *args, **kwargs)


def sync_batch_norm(network: nn.Module, group: Any) -> None:
    """Replace each batch norm in place. The parameters and the names in the state dict stay the same."""
    # PyTorch's own function would drop the activation that is part of timm's batch norms.
    from timm.layers import convert_sync_batchnorm

    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, name, convert_sync_batchnorm(child, group))


class _Forward(nn.Module):
    """DistributedDataParallel must see the whole pass as one `forward`, and an inferer may call any method."""

    def __init__(self, inferer: Callable[..., Any], network: nn.Module) -> None:
        super().__init__()
        self.inferer, self.network = inferer, network
        # Whether a pass uses all parameters depends on the stage and the batch. If it does, PyTorch prints a warning.
        self.unused = nn.Parameter(next(network.parameters()).new_zeros(1))

    def forward(self, inputs: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return self.inferer(inputs, self.network, *args, **kwargs)


def _join() -> None:
    if dist.is_initialized():
        return
    dist.init_process_group("gloo", timeout=TIMEOUT)
    # Not sooner: when the others notice, torchrun stops this process too, perhaps before it has said why.
    atexit.register(dist.destroy_process_group)
    # Ignite asks all ranks when it first meets the group, which could be in a step that only rank 0 takes.
    idist.sync()
    if idist.get_local_rank() < torch.cuda.device_count():
        torch.cuda.set_device(idist.get_local_rank())


@cache
def _gpu_group() -> Any:
    return dist.new_group(backend="nccl", timeout=TIMEOUT)
