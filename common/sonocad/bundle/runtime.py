"""What a config needs to know about the process that runs it."""

import inspect
from pathlib import Path

import torch
from monai.bundle import ConfigWorkflow

from sonocad.errors import Refusal


def running_workflow() -> ConfigWorkflow:
    """The workflow that is building the caller. MONAI hands it to nothing, so it is looked up on the stack."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), ConfigWorkflow):
            return owner
        frame = frame.f_back
    raise Refusal("This config is being read outside `monai.bundle`. Set `bundle_root` to the bundle's folder.")


def bundle_folder(workflow: ConfigWorkflow) -> Path:
    return Path(workflow.config_root_path).absolute().parent


def find_root() -> str:
    """The folder of the running bundle. The zoo's usual "." would make all bundles share one `models/`."""
    return str(bundle_folder(running_workflow()))


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
