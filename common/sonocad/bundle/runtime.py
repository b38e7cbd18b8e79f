"""What a config needs to know about the process that runs it."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonocad.errors import Refusal

if TYPE_CHECKING:
    import torch
    from monai.bundle import ConfigWorkflow


@dataclass(frozen=True)
class MonaiCall:
    """The call of `monai.bundle` that is building one of a config's items."""

    workflow: "ConfigWorkflow"
    arguments: dict[str, Any] | None
    """The config files and overrides, while `create_workflow` runs. The workflow itself keeps only their merger."""
    command: str | None
    """`run`, or `load`, which copies the weights into `network_def` by itself. None for any other caller."""

    @property
    def folder(self) -> Path:
        return Path(self.workflow.config_root_path).absolute().parent


def monai_call() -> MonaiCall:
    """Look the call up on the stack, since MONAI tells a config's items nothing of it."""
    from monai.bundle import ConfigWorkflow, create_workflow, load, run, update_kwargs

    workflow = arguments = command = None
    commands = {inspect.unwrap(function).__code__ for function in (run, load)}
    frame = inspect.currentframe()
    while frame is not None:
        names = frame.f_locals
        if workflow is None and isinstance(names.get("self"), ConfigWorkflow):
            workflow = names["self"]
        elif frame.f_code is inspect.unwrap(create_workflow).__code__:
            arguments = update_kwargs(names["args_file"], config_file=names["config_file"], **names["kwargs"])
        elif frame.f_code in commands:
            command = frame.f_code.co_name
        frame = frame.f_back
    if workflow is None:
        raise Refusal("This config is being read outside `monai.bundle`. Set `bundle_root` to the bundle's folder.")
    return MonaiCall(workflow, arguments, command)


def find_root() -> str:
    """The folder of the running bundle. The zoo's usual "." would make all bundles share one `models/`."""
    return str(monai_call().folder)


def best_device() -> "torch.device":
    """Choose a CUDA GPU, else the GPU of Apple silicon, else the CPU. torchrun's processes cannot share Apple's."""
    import torch

    if torch.cuda.is_available():
        return torch.device("cuda")
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
    return torch.device("mps" if alone and torch.backends.mps.is_available() else "cpu")
