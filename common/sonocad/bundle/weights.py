"""Saving and opening a trained model."""

import io
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sonocad.bundle.config import Config
from sonocad.bundle.stored import migrated_weights
from sonocad.bundle.vendored import vendored_package
from sonocad.errors import Refusal
from sonocad.files import atomic

if TYPE_CHECKING:
    import torch

    from sonocad.networks import Model

WEIGHTS = Path("models/model.pt")


def load_weights(*, network: "Model", bundle_root: str | Path, device: "str | torch.device" = "cpu") -> "Model":
    """Load the bundle's weights into `network`, strictly."""
    root = Path(bundle_root)
    state = migrated_weights(root, read_weights(root), network)
    try:
        network.load_state_dict(state, strict=True)
    except RuntimeError as error:
        raise Refusal(
            f"{root / WEIGHTS} does not fit the network in its config. Use the settings that it was trained with."
        ) from error
    return network.to(device).eval()


def require_weights(root: Path) -> None:
    if not (root / WEIGHTS).is_file() and vendored_package(root):
        raise Refusal(f"{root / WEIGHTS} is missing, so the pack is incomplete. Copy, unzip or download it again.")
    if not (root / WEIGHTS).is_file():
        raise Refusal(
            f"{root} has no trained model. Train one with `sonocad train {root.name} DATA -o RUN` and give RUN as "
            f"the model, or in place with `python -m monai.bundle run --config_file {root / 'configs' / 'train.json'}`."
        )


def read_weights(root: Path) -> dict[str, Any]:
    """The state dict as it is stored. The file is read as weights only, so it cannot run code."""
    import torch

    require_weights(root)
    try:
        return torch.load(root / WEIGHTS, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError) as error:
        raise Refusal(f"{root / WEIGHTS} is damaged, or holds more than weights. Copy it again.") from error


def save_tensors(path: Path, content: Any) -> None:
    import torch

    # Through memory, since torch.save would report a full disk as an error of its own.
    stream = io.BytesIO()
    torch.save(content, stream)
    with atomic(path) as partial:
        partial.write_bytes(stream.getbuffer())


def open_model(folder: Path) -> "Model":
    """The trained model of a run or bundle folder, on the CPU."""
    return Config.load(folder, "inference").build(device="cpu")["network"]
