"""The backbone of PP-OCRv6's small text detector in PyTorch, under a lighter head."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from torch import nn

_STAGES = ("se plain", "down se plain", "down se plain se plain", "down se plain")


class TextNetwork(nn.Module):
    """Gives the logit of text for each 8 x 8 pixels of (batch, 3, row, column) pictures on a 0-255 scale.

    The original's squeeze-and-excitation gates are fixed at their mean over `sample`. That is faster, and what
    is found in one place then does not depend on the rest of the screen.
    """

    def __init__(self, pretrained: Path, sample: torch.Tensor) -> None:
        super().__init__()
        convolutions = _convolutions(onnx.load(pretrained).graph)
        self.stem = nn.ModuleList(next(convolutions) for _ in range(5))
        self.stages = nn.ModuleList()
        with torch.no_grad():
            features = self._stem(sample)
            for kinds in _STAGES:
                self.stages.append(stage := nn.Sequential())
                for kind in kinds.split():
                    spatial = next(convolutions)
                    if kind == "se":
                        squeezed = next(convolutions)(spatial(features).mean((2, 3), keepdim=True)).relu()
                        gate = F.hardsigmoid(next(convolutions)(squeezed)).mean(0)
                        spatial.weight *= gate[:, None]
                        spatial.bias *= gate.flatten()  # type: ignore[operator]
                    stage.append(_Block(spatial, next(convolutions), next(convolutions)))
                    features = stage[-1](features)
        self.sides = nn.ModuleList(_normalised(channels, 64, 1) for channels in (96, 192, 384))
        self.head = nn.Sequential(nn.ReLU(), _normalised(64, 32, 3), nn.ReLU(), nn.Conv2d(32, 1, 3, padding=1))

    def _stem(self, pictures: torch.Tensor) -> torch.Tensor:
        first = F.pad(self.stem[0](pictures / 127.5 - 1).relu(), (0, 1, 0, 1))
        branch = self.stem[2](F.pad(self.stem[1](first).relu(), (0, 1, 0, 1))).relu()
        return self.stem[4](self.stem[3](torch.cat([F.max_pool2d(first, 2, 1), branch], 1)).relu()).relu()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        features = self.stages[0](self._stem(pictures))
        levels = []
        for stage, side in zip(self.stages[1:], self.sides, strict=True):
            features = stage(features)
            levels.append(side(features))
        merged = levels.pop()
        while levels:
            merged = levels.pop() + F.interpolate(merged, scale_factor=2.0)
        return self.head(merged)


class _Block(nn.Module):
    def __init__(self, spatial: nn.Conv2d, widen: nn.Conv2d, narrow: nn.Conv2d) -> None:
        super().__init__()
        self.spatial = spatial
        self.mix = nn.Sequential(widen, nn.GELU(), narrow)
        self.residual = spatial.out_channels == narrow.out_channels

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = self.spatial(features)
        return features + self.mix(features) if self.residual else self.mix(features)


def _normalised(inputs: int, outputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs))


def _convolutions(graph: onnx.GraphProto) -> Iterator[nn.Conv2d]:
    """Each convolution of the graph in turn, with the bias that the next node adds."""
    values = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    nodes = [node for node in graph.node if node.op_type != "Identity"]
    for index, node in enumerate(nodes):
        if node.op_type == "Conv":
            given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
            weight, groups = values[node.input[1]], given["group"]
            outputs, inputs, size, _ = weight.shape
            layer = nn.Conv2d(inputs * groups, outputs, size, given["strides"][0], (size - 1) // 2, groups=groups)
            layer.load_state_dict({"weight": weight, "bias": values[nodes[index + 1].input[1]].flatten()})
            yield layer
