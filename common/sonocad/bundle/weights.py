"""Saving and opening a trained model."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from sonocad.bundle.config import Config
from sonocad.errors import Refusal
from sonocad.files import atomic
from sonocad.networks import Model

WEIGHTS = Path("models/model.pt")


def load_weights(*, network: Model, bundle_root: str | Path, device: str | torch.device = "cpu") -> Model:
    """Load the bundle's weights into `network`: as weights only, and strictly."""
    root = Path(bundle_root)
    if not (root / WEIGHTS).is_file():
        raise Refusal(
            f"{root} has no trained model. Train one with `sonocad train {root.name} DATA -o RUN` and give RUN as "
            f"the model, or in place with `python -m monai.bundle run --config_file {root / 'configs' / 'train.json'}`."
        )
    try:
        state = torch.load(root / WEIGHTS, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise Refusal(f"{root / WEIGHTS} is damaged, or holds more than weights. Copy it again.") from error
    try:
        network.load_state_dict(state, strict=True)
    except RuntimeError as error:
        raise Refusal(
            f"{root / WEIGHTS} does not fit the network in its config. Use the settings that it was trained with."
        ) from error
    return network.to(device).eval()


def save_tensors(path: Path, content: Any) -> None:
    # Through memory, since torch.save would report a full disk as an error of its own.
    torch.save(content, stream := io.BytesIO())
    with atomic(path) as partial:
        partial.write_bytes(stream.getbuffer())


def open_model(folder: Path) -> Model:
    """The trained model of a run or bundle folder, on the CPU."""
    return Config.load(folder, "inference").build(device="cpu")["network"]
