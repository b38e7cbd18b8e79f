"""MONAI's supervised trainer, made to resume exactly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.data.utils import set_rnd
from monai.engines import PrepareBatch, SupervisedTrainer
from monai.handlers import LrScheduleHandler, ValidationHandler
from monai.inferers import Inferer
from monai.utils import convert_to_tensor
from torch.utils.data import DataLoader, DistributedSampler

from sonocad.errors import Refusal
from sonocad.networks.precision import cpu_autocast
from sonocad.training.distributed import ParallelInferer, rank, world_size


class Trainer(SupervisedTrainer):
    """A `SupervisedTrainer` whose state after any epoch is enough to continue as if it had never stopped.

    Each epoch's order and augmentation follow from `seed`, the epoch's number and the rank, so no generator's
    state has to be stored. It uses mixed precision on a CUDA GPU, and steps `lr_scheduler` after each batch. Under
    torchrun it uses `DistributedDataParallel`, and its loader must give each rank a share of the cases.
    """

    def __init__(self, *, device: str | torch.device, lr_scheduler: Any, **kwargs: Any) -> None:
        kwargs.setdefault("amp", torch.device(device).type == "cuda")
        super().__init__(device=device, decollate=False, optim_set_to_none=True, **kwargs)
        if world_size() > 1 and isinstance(self.data_loader, DataLoader) and not _has_equal_shares(self.data_loader):
            raise Refusal("Under torchrun, a trainer needs sonocad.training.ShardedDataLoader with shuffle=true.")
        self.lr_scheduler = lr_scheduler
        self.seed = 0
        self.losses: list[float] = []
        """The loss of each batch in the current epoch."""
        handlers = kwargs.get("train_handlers") or ()
        self._validators = [handler.validator for handler in handlers if isinstance(handler, ValidationHandler)]
        self._scaler_state: dict[str, Any] = {}
        LrScheduleHandler(lr_scheduler, print_lr=False, epoch_level=False).attach(self)
        self.add_event_handler(Events.STARTED, self._restore_scaler)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)

    def validation_metrics(self) -> dict[str, float]:
        """What the validators measured after the current epoch, if they ran."""
        states = [validator.state for validator in self._validators if validator]
        return {
            name: float(value)
            for state in states
            if state.epoch == self.state.epoch
            for name, value in state.metrics.items()
        }

    def checkpoint(self) -> dict[str, Any]:
        return {
            "epoch": self.state.epoch,
            "optimizer": self.optimizer.state_dict(),
            "lr_scheduler": self.lr_scheduler.state_dict(),
            "scaler": self.scaler.state_dict() if self.scaler else {},
        }

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        self.state.epoch = checkpoint["epoch"]
        self.state.iteration = checkpoint["epoch"] * self.state.epoch_length
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        self.lr_scheduler.load_state_dict(checkpoint["lr_scheduler"])
        self._scaler_state = checkpoint["scaler"]

    def run(self) -> None:  # type: ignore[override]
        sampler = getattr(self.data_loader, "sampler", None)
        if isinstance(sampler, DistributedSampler):
            sampler.seed = self.seed
        if world_size() > 1:
            self.inferer: Any = ParallelInferer(self.inferer, self.network, self.optimizer, self.state.device)
        super().run()

    def _restore_scaler(self) -> None:
        # MONAI makes a new scaler whenever a run starts.
        if self.scaler and self._scaler_state:
            self.scaler.load_state_dict(self._scaler_state)

    def _start_epoch(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.state.epoch, rank()]).generate_state(1)[0]) // 2
        torch.manual_seed(seed)
        torch.backends.cudnn.deterministic = True
        set_rnd(getattr(self.data_loader, "dataset", None), seed)
        self.losses = []

    def _note_loss(self) -> None:
        self.losses.append(self.state.output["loss"].item())
        # Here, since validation is the first to run when the epoch is complete.
        if world_size() > 1 and self.state.iteration % self.state.epoch_length == 0:
            self._join_ranks()

    def _join_ranks(self) -> None:
        """Average the ranks' losses, and take rank 0's batch-norm statistics. On CPUs each rank has had its own."""
        from timm.utils import distribute_bn

        losses = torch.tensor(self.losses)
        dist.all_reduce(losses)
        self.losses = (losses / world_size()).tolist()
        distribute_bn(self.network, world_size())


def _has_equal_shares(loader: DataLoader) -> bool:
    return isinstance(loader.sampler, DistributedSampler) and loader.sampler.total_size % world_size() == 0


class PrepareTargets(PrepareBatch):
    """Split a batch into its `image` and a dictionary of the targets under `keys`."""

    def __init__(self, *, keys: Sequence[str]) -> None:
        self.keys = keys

    def collate(self, items: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
        """Stack only what training uses, as plain tensors: the rest of an item differs from case to case."""
        return {
            key: torch.stack([convert_to_tensor(item[key], track_meta=False) for item in items])
            for key in ("image", *self.keys)
        }

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        batch = {key: values.to(device, non_blocking=non_blocking) for key, values in batchdata.items()}
        return batch["image"], {key: batch[key] for key in self.keys}


class TaskInferer(Inferer):
    """The forward pass of a training stage, which gives the network `options`, in bfloat16 on a CPU that has it."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> Any:
        with cpu_autocast():
            return network(inputs, **self.options)
