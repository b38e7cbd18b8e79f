"""Pretrained backbones, by their timm names."""

import errno
import hashlib
import logging
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from sonocad.errors import Refusal, root_cause
from sonocad.files import file_digest, read_json

logger = logging.getLogger(__name__)

PINNED: dict[str, dict[str, str]] = read_json(Path(__file__).with_name("pretrained.json"))
"""For each name, the hub `revision` that is used and the `sha256` of its file. Any other name gets the newest."""

_FILE = "model.safetensors"


def load_pretrained(name: str, *, sha256: str | None = None, **options: Any) -> Any:
    """Load a backbone without its classifier. A model that does not store the weights checks them by `sha256`."""
    import timm

    try:
        file = weights_file(name)
        source = {"file": file} if file else {}
        backbone = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, num_classes=0, **options)
    except Refusal:
        raise
    except Exception as error:  # timm raises many kinds.
        raise Refusal(f"The pretrained weights {name!r} could not be loaded: {describe_cause(error)}") from error
    if sha256 is not None:
        found = weights_digest(backbone.state_dict())
        if found != sha256:
            raise Refusal(
                f"The pretrained weights {name!r} have the SHA-256 {found}, not {sha256}. A trained model needs the "
                "backbone that it was trained with. To train on these weights, set backbone_sha256."
            )
    return backbone.eval().requires_grad_(False)


def weights_file(name: str) -> str | None:
    """Find a backbone's weights in the hub's cache. Only a missing or damaged file needs the network.

    The result is None for a name that is neither pinned nor cached, since timm knows best where to find that.
    """
    from huggingface_hub import try_to_load_from_cache

    repository, pin = f"timm/{name}", PINNED.get(name, {})
    file = try_to_load_from_cache(repository, _FILE, revision=pin.get("revision"))
    if isinstance(file, str) and _is_intact(file, pin.get("sha256")):
        return file
    cached = isinstance(file, str)
    if not cached and not pin:
        return None
    if cached:
        logger.warning("The cached weights %r are damaged, so they are downloaded again.", name)
    try:
        file = _download(repository, pin.get("revision"), again=cached)
    except Exception as error:  # The hub's client raises many kinds.
        raise Refusal(
            f"The pretrained weights {name!r} could not be downloaded from huggingface.co: {describe_cause(error)}"
        ) from error
    if not _is_intact(file, pin.get("sha256")):
        raise Refusal(f"The download of the pretrained weights {name!r} is damaged. Give the command again.")
    return file


def describe_cause(error: Exception) -> str:
    """The type and the start of the message of the error that began it all, on one line."""
    cause = root_cause(error)
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"


def _download(repository: str, revision: str | None, *, again: bool) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(repository, _FILE, revision=revision, force_download=again)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR):
            raise
    return hf_hub_download(repository, _FILE, revision=revision, cache_dir=_temporary_cache().name)


@cache
def _temporary_cache() -> TemporaryDirectory[str]:
    logger.warning("Pretrained weights cannot be cached, so each command downloads them. Set HF_HOME to a folder.")
    return TemporaryDirectory()


def _is_intact(file: str, sha256: str | None) -> bool:
    from safetensors import SafetensorError, safe_open

    if sha256:
        status = Path(file).stat()
        return _file_digest(file, status.st_size, status.st_mtime_ns) == sha256
    try:
        with safe_open(file, "pt"):
            return True
    except SafetensorError:
        return False


@cache
def _file_digest(file: str, size: int, modified: int) -> str:
    """Read a file once for each size and date, since a search loads the same backbone many times."""
    return file_digest(Path(file))


def weights_digest(state: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(state[name].detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
