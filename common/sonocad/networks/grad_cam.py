"""Grad-CAM: where a convolutional classifier found the evidence for its predicted class."""

from collections.abc import Callable

import torch
from monai.visualize import GradCAM
from torch import nn

from sonocad.networks.decision import call
from sonocad.networks.model import Model

Head = Callable[[torch.Tensor], torch.Tensor]


class _Probe(nn.Module):
    """Takes MONAI's hooks in the model's place, since several threads share that."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.features = nn.Identity()
        self.rest = (head,)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        logits = self.rest[0](self.features(features))
        # What raises all logits alike is evidence for none.
        return logits - logits.mean(1, keepdim=True)


def grad_cam(features: torch.Tensor, head: Head, class_index: int) -> torch.Tensor:
    """Turn the last convolutional layer's (1, channel, row, column) output into a map of that size, from 0 to 1."""
    with torch.enable_grad():
        leaf = features.detach().float().contiguous().requires_grad_()
        # MONAI's own normalisation turns the map upside down, so the raw one is taken.
        cam = GradCAM(_Probe(head), "features")
        heat = cam.compute_map(leaf, class_idx=class_index).detach()
    # Its hooks close a cycle through the autograd graph, which the garbage collector cannot see.
    cam.nn_module.activations.clear()
    cam.nn_module.score = None
    return heat / heat.max().clamp(min=torch.finfo().tiny)


def explain_prediction(model: Model, logits: torch.Tensor, features: torch.Tensor, head: Head) -> torch.Tensor:
    """Compute the map for the class that `model` predicts from these logits."""
    probabilities = model.decision(logits)[0].detach().cpu().numpy()
    return grad_cam(
        features, head, int(call(probabilities, task=model.task, threshold=float(model.decision.threshold)))
    )


def classify_and_explain(
    model: Model, image: torch.Tensor, blocks: nn.Module, head: Head, *, mirror: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Give one image's logits and the map for its predicted class. `mirror` averages in the mirror image's logits."""
    features = blocks(torch.stack([image, image.flip(-1)]) if mirror else image[None])
    logits = head(features).mean(0, keepdim=True)
    return logits, explain_prediction(model, logits, features[:1], head)
