"""The model's backbone, and the engines that run it."""

import copy
import json
import logging
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from sonocad.errors import Refusal
from sonocad.networks.pretrained import weights_digest
from sonocad.onnx_runtime import open_session
from sonocad.studies.generalist.backbone import Backbone, pretrained_transformer
from sonocad.studies.generalist.engine_cache import cached
from sonocad.studies.generalist.quantization import safe_weight_bits, to_int8

logger = logging.getLogger(__name__)

Engine = Literal["auto", "int8", "float32"]
"""`int8` is ONNX Runtime on the CPU, and `float32` is PyTorch on the model's device. `auto` takes `int8` on a CPU."""
Runner = Callable[[np.ndarray], torch.Tensor]
"""Takes uint8 views of one size, and gives their tokens on the CPU."""

_CONVERSION = 1
"""Part of the key of each converted model. Raise it when `to_int8` would give another result."""
_BUILDING = threading.Lock()


class Encoder(nn.Module):
    """A pretrained vision transformer. Only its fine-tuned blocks are in the state dict."""

    placement: torch.Tensor
    """Empty. It follows the model to its device."""

    def __init__(self, *, name: str, sha256: str, blocks: Sequence[int], tuned_blocks: int = 0) -> None:
        super().__init__()
        self.name, self.sha256, self.blocks = name, sha256, tuple(blocks)
        shape, depth = _shape(name, sha256), max(blocks) + 1
        if shape["prefix_tokens"] != 1 or not tuned_blocks <= depth <= shape["depth"]:
            raise Refusal(f"The backbone needs one class token and the blocks that are named. {name!r} does not fit.")
        self.patch: int = shape["patch"]
        self.channels: int = shape["width"] * len(blocks)
        self.tuned = nn.ModuleList()
        if tuned_blocks:
            self.tuned += copy.deepcopy(pretrained_transformer(name, sha256).blocks[depth - tuned_blocks : depth])
        self.register_buffer("placement", torch.zeros(0), persistent=False)
        self._backbones: dict[tuple[int, torch.device], Backbone] = {}
        self._sessions: dict[int, Any] = {}

    def backbone(self, side: int) -> Backbone:
        """The PyTorch module for views of one size, on this model's device. It shares the fine-tuned blocks."""
        key = side, self.placement.device
        if key not in self._backbones:
            transformer = pretrained_transformer(self.name, self.sha256)
            backbone = Backbone(transformer, side=side, outputs=self.blocks, tuned=list(self.tuned))
            self._backbones[key] = backbone.to(self.placement.device)
        return self._backbones[key]

    def uses_int8(self, engine: Engine) -> bool:
        return engine == "int8" or (engine == "auto" and self.placement.is_cpu)

    def runner(self, side: int, engine: Engine) -> Runner:
        """Ask for it only once fine-tuning has ended, since a converted model does not follow later changes."""
        with _BUILDING:
            if not self.uses_int8(engine):
                return partial(_run_in_pytorch, self.backbone(side))
            if side not in self._sessions:
                self._sessions[side] = self._session(side)
            return partial(_run_in_onnx_runtime, self._sessions[side])

    def identity(self, engine: Engine) -> tuple[Any, ...]:
        """All besides a view that decides its tokens."""
        arithmetic = (_CONVERSION, safe_weight_bits()) if self.uses_int8(engine) else self.placement.device.type
        return self.sha256, weights_digest(self.tuned.state_dict()), self.blocks, arithmetic

    def _session(self, side: int) -> Any:
        if len(self.tuned):
            # Fine-tuned weights derive from patients' scans, so they stay out of the cache.
            return open_session(to_int8(self.backbone(side), weight_bits=safe_weight_bits()))
        return _pretrained_session(self.name, self.sha256, self.blocks, side)


@cache
def _pretrained_session(name: str, sha256: str, blocks: tuple[int, ...], side: int) -> Any:
    def convert() -> bytes:
        logger.info("Preparing the backbone for this CPU and views of %d pixels. This is done once.", side)
        backbone = Backbone(pretrained_transformer(name, sha256), side=side, outputs=blocks)
        return to_int8(backbone, weight_bits=safe_weight_bits())

    return open_session(cached((_CONVERSION, safe_weight_bits(), sha256, blocks, side), convert))


def _shape(name: str, sha256: str) -> dict[str, int]:
    """Cached, so that a model whose backbone has been converted opens without timm and its weights."""

    def describe() -> bytes:
        transformer = pretrained_transformer(name, sha256)
        shape = {
            "patch": transformer.patch_embed.patch_size[0],
            "width": transformer.embed_dim,
            "depth": len(transformer.blocks),
            "prefix_tokens": transformer.num_prefix_tokens,
        }
        return json.dumps(shape).encode()

    return json.loads(cached((name, sha256), describe))


@torch.no_grad()
def _run_in_pytorch(backbone: Backbone, views: np.ndarray) -> torch.Tensor:
    return backbone(torch.from_numpy(views).to(backbone.positions.device)).cpu()


def _run_in_onnx_runtime(session: Any, views: np.ndarray) -> torch.Tensor:
    # One at a time: in a batch, the rounding of a view would depend on its neighbours.
    return torch.from_numpy(np.concatenate([session.run(None, {"view": view[None]})[0] for view in views]))
