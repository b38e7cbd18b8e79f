"""The processes that torchrun starts. Rank 0 runs the whole job, and sends the others all that they need."""

import atexit
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from sonocad.bundle import Config

PATIENCE = timedelta(days=365)
"""For the next message. Rank 0 may work alone for hours, and a process that ends is noticed at once."""
STEP_TIMEOUT = timedelta(minutes=30)
"""For the exchanges within one step, which all processes start together."""


class Team:
    """PyTorch's default process group is hidden outside `exposed`.

    Metrics and handlers that saw it would wait for the other ranks, which run none of them.
    """

    def __init__(self) -> None:
        dist.init_process_group("gloo", timeout=PATIENCE)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._world, dist.group.WORLD = dist.group.WORLD, None
        self._groups: dict[str, Any] = {}
        self.at_work = False
        atexit.register(self._leave)

    @contextmanager
    def exposed(self) -> Iterator[None]:
        before, dist.group.WORLD = dist.group.WORLD, self._world
        try:
            yield
        finally:
            dist.group.WORLD = before

    def send(self, message: Any) -> None:
        """From rank 0 to all others: tensors and plain values."""
        torch.save(message, stream := io.BytesIO())
        content = torch.frombuffer(stream.getbuffer(), dtype=torch.uint8)
        with self.exposed():
            dist.broadcast(torch.tensor(len(content)), 0)
            dist.broadcast(content, 0)

    def receive(self) -> Any:
        with self.exposed():
            dist.broadcast(length := torch.tensor(0), 0)
            dist.broadcast(content := torch.empty(int(length), dtype=torch.uint8), 0)
        return torch.load(io.BytesIO(content.numpy().tobytes()), map_location="cpu", weights_only=True)

    def meet(self, device: torch.device) -> Any:
        """Wait until all are ready to train, and give the process group for tensors on `device`."""
        with self.exposed():
            dist.all_reduce(torch.zeros(1))
            if device.type not in self._groups:
                backend = "nccl" if device.type == "cuda" else "gloo"
                self._groups[device.type] = dist.new_group(backend=backend, timeout=STEP_TIMEOUT)
        return self._groups[device.type]

    def device(self, kind: str) -> str:
        """This process's own GPU, or the CPU."""
        if kind == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        return kind

    def problems(self, config: Config) -> list[str]:
        if not config["distributed"]:
            remedy = (
                "Add the overlay multi_gpu_train"
                if (config.folder / "configs" / "multi_gpu_train.json").is_file()
                else "This bundle has no overlay multi_gpu_train. Start it without torchrun"
            )
            return [f"torchrun has started {self.size} processes for a config that is meant for one. {remedy}."]
        device, local = torch.device(config.build()["device"]), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if device.type not in ("cpu", "cuda") or device.index:
            return [f"Under torchrun the device cannot be {device}. Choose the GPUs with CUDA_VISIBLE_DEVICES."]
        if device.type == "cuda" and local > (gpus := torch.cuda.device_count()):
            return [f"{local} processes need a GPU each, and this machine has {gpus}. Lower --nproc-per-node."]
        return []

    def _leave(self) -> None:
        # Not sooner: when the others notice, torchrun stops this process too, perhaps before it has said why.
        dist.group.WORLD = self._world
        dist.destroy_process_group()


def current_team() -> Team | None:
    """None, unless this is one of several processes. The first call waits for the others."""
    return _team() if "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1 else None


@cache
def _team() -> Team:
    return Team()


def lost_contact(error: BaseException) -> bool:
    """Whether an error comes from another process's end. Gloo's have no type of their own."""
    return isinstance(error, dist.DistError) or (isinstance(error, RuntimeError) and "gloo" in str(error))
