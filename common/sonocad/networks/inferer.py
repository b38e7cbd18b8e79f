"""Inferers: for a model that is one network, and for one with stages of its own."""

from typing import Any

import torch
from monai.inferers import Inferer

from sonocad.networks.grad_cam import explain_call


class MirrorInferer(Inferer):
    """Run a network that gives `logits` and `mask` logits, averaged over the image and its mirror image.

    Left and right in a scan depend only on how the probe was held. A classifier also has `last_convolution`, for
    its Grad-CAM map.
    """

    def __init__(self, *, mirror: bool = True) -> None:
        self.mirror = mirror

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        # MONAI's MetaTensor would spread to every output, and hosts take plain tensors only.
        inputs = inputs.as_subclass(torch.Tensor)
        outputs = network(inputs)
        if self.mirror:
            for name, mirrored in network(inputs.flip(-1)).items():
                outputs[name] = (outputs[name] + (mirrored.flip(-1) if name == "mask" else mirrored)) / 2
        if "mask" in outputs:
            outputs["mask"] = outputs["mask"].sigmoid()
        if "logits" in outputs:
            outputs["probabilities"] = network.decision(outputs["logits"])
            outputs["heat"] = explain_call(network, outputs["logits"], *network.last_convolution(inputs))
        return outputs


class StagesInferer(Inferer):
    """Run all stages of a model through its `predict`, which takes one image and `options`."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        (image,) = inputs.as_subclass(torch.Tensor)
        outputs = network.predict(image, **self.options)
        if "logits" in outputs and "probabilities" not in outputs:
            outputs["probabilities"] = network.decision(outputs["logits"])
        return outputs
