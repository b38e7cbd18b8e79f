"""Converting the backbone to an ONNX model whose matrix products run on 8-bit integers.

Plain dynamic quantisation loses too much, for three reasons, and each has its remedy here. A few channels are many
times larger than the rest, so each channel is centred and rescaled (SmoothQuant, Xiao et al. 2023). The activations
inside an MLP differ widely between tokens, so each token gets its own scale. The first MLP does as much harm as all
other layers together, so it stays in float32.
"""

import copy
import io
import logging
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from sonocad.networks.export import tracing
from sonocad.onnx_runtime import open_session
from sonocad.studies.generalist.backbone import Backbone
from sonocad.studies.generalist.engine_cache import cached

_CALIBRATION_VIEWS = 4


def to_int8(backbone: Backbone, *, weight_bits: int) -> bytes:
    """An ONNX model from one `view` to its `tokens`."""
    backbone = copy.deepcopy(backbone).cpu().requires_grad_(False).eval()
    views = _calibration_views(backbone.side)
    inputs = _linear_inputs(backbone, views)
    for block in backbone.blocks:
        _prepare(block, inputs)
    with tracing():
        stream = io.BytesIO()
        names: dict[str, Any] = {"input_names": ["view"], "output_names": ["tokens"]}
        torch.onnx.export(backbone, (views[:1],), stream, dynamo=False, opset_version=20, **names)  # type: ignore[arg-type]
    return _quantize(stream.getvalue(), weight_bits)


@cache
def safe_weight_bits() -> int:
    """8, or 7 on a CPU whose integer products saturate, as they do under AVX2 without VNNI. Found by trying."""
    depth, columns = 64, 16
    # From the cache, since importing onnx takes half a second.
    (product,) = open_session(cached("integer product", lambda: _integer_product(depth, columns))).run(
        None, {"a": np.full((8, depth), 255, np.uint8)}
    )
    return 8 if (product == 255 * 127 * depth).all() else 7


def _integer_product(depth: int, columns: int) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["product"])],
        "saturation",
        [helper.make_tensor_value_info("a", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("product", TensorProto.INT32, None)],
        [numpy_helper.from_array(np.full((depth, columns), 127, np.int8), "b")],
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)]).SerializeToString()


def _quantize(exported: bytes, weight_bits: int) -> bytes:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load_from_string(exported)
    # The quantiser logs its advice through the root logger.
    logging.root.addFilter(quiet := lambda record: record.levelno > logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantize_dynamic(
                model,
                path := Path(folder, "model.onnx"),
                op_types_to_quantize=["MatMul"],
                nodes_to_exclude=[node.name for node in model.graph.node if "blocks.0/mlp" in node.name],
                per_channel=True,
                reduce_range=weight_bits == 7,
                extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            )
            return path.read_bytes()
    finally:
        logging.root.removeFilter(quiet)


def _prepare(block: Any, inputs: dict[nn.Module, torch.Tensor]) -> None:
    """Rewrite a block so that it computes the same, with values that suit 8 bits."""
    attention, mlp = block.attn, block.mlp
    attention.fused_attn = False
    for norm, linear in (block.norm1, attention.qkv), (block.norm2, mlp.fc1):
        mean, scale = _smooth(linear, inputs[linear])
        norm.weight /= scale
        norm.bias.sub_(mean).div_(scale)
    # Attention averages the values, so a change to them passes through it.
    mean, scale = _smooth(attention.proj, inputs[attention.proj])
    values = slice(-len(scale), None)
    attention.qkv.weight[values] /= scale[:, None]
    attention.qkv.bias[values] = (attention.qkv.bias[values] - mean) / scale
    mlp.fc2 = _ScaledByToken(mlp.fc2)


def _smooth(linear: nn.Linear, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Make a layer take (input - mean) / scale instead of its input, and give that mean and scale."""
    mean = inputs.mean(0)
    extent = (inputs - mean).abs().amax(0)
    # A channel that is quiet on the calibration views may not be so on a scan.
    extent = extent.clamp(min=0.3 * float(extent.median()))
    scale = (extent / (linear.weight.square().mean(0).sqrt() + 1e-5)).sqrt()
    linear.bias.add_(linear.weight @ mean)
    linear.weight.mul_(scale)
    return mean, scale


class _ScaledByToken(nn.Module):
    """A linear layer that brings each token's largest input to 1 first."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        scale = tokens.amax(-1, keepdim=True).clamp(min=0.2)
        return (tokens / scale) @ self.weight * scale + self.bias


def _linear_inputs(backbone: Backbone, views: torch.Tensor) -> dict[nn.Module, torch.Tensor]:
    inputs: dict[nn.Module, torch.Tensor] = {}

    def keep(layer: nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
        inputs[layer] = arguments[0].flatten(0, 1)

    layers = [layer for block in backbone.blocks for layer in (block.attn.qkv, block.attn.proj, block.mlp.fc1)]
    hooks = [layer.register_forward_pre_hook(keep) for layer in layers]
    backbone(views)
    for hook in hooks:
        hook.remove()
    return inputs


def _calibration_views(side: int) -> torch.Tensor:
    """Speckled layers with dark patches. They are made up, so the converted model holds nothing of any patient."""
    rng = np.random.default_rng(0)

    def noise(*sigma: float) -> np.ndarray:
        values = ndimage.gaussian_filter(rng.standard_normal((side, side)), sigma)
        return values / values.std()

    views = []
    for index in range(_CALIBRATION_VIEWS):
        tissue = (0.35 + 0.1 * noise(2, 14) + 0.12 * noise(18, 18)) * np.where(noise(25, 25) < 1, 1, 0.05 * index)
        views.append(tissue * (1 + 0.25 * noise(0.6, 1 + index % 3)))
    return torch.from_numpy(255 * np.clip(views, 0, 1)).to(torch.uint8)
