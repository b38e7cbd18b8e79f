"""Pretrained backbones, by their timm names."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from sonocad.errors import Refusal


def load_pretrained(name: str, *, sha256: str | None = None, num_classes: int = 0, **options: Any) -> Any:
    """Download a backbone, or take it from the cache. A model that does not store it checks it by `sha256`."""
    import timm

    try:
        options |= {"num_classes": num_classes, "pretrained_cfg_overlay": _cached(name)}
        backbone = timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub's client and timm raise many kinds, and all mean the same here.
        raise Refusal(
            f"The pretrained weights {name!r} could not be loaded ({type(error).__name__}). They are downloaded "
            "once, most from huggingface.co: check the name and the connection."
        ) from error
    if sha256 is not None and (found := weights_digest(backbone.state_dict())) != sha256:
        raise Refusal(
            f"The pretrained weights {name!r} have the SHA-256 {found}, not {sha256}. A trained model needs its "
            "own backbone: download it again. To train on these weights, set backbone_sha256."
        )
    return backbone.eval().requires_grad_(False)


def _cached(name: str) -> dict[str, str]:
    """timm would ask the hub for news of cached weights too, each time that a model is opened."""
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    return {"file": file} if isinstance(file, str) else {}


def weights_digest(state: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(state[name].detach().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
