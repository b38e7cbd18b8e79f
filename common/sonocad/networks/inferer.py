"""The inferer of a model that has a `predict` method."""

from typing import Any

import torch
from monai.inferers import Inferer


class StagesInferer(Inferer):
    """Run all stages of a model through its `predict`, which takes one image and `options`.

    With `takes_case` it also gets `case`, the row as it was before preprocessing.
    """

    def __init__(self, *, takes_case: bool = False, **options: Any) -> None:
        self.takes_case = takes_case
        self.options = options

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        (image,) = inputs.as_subclass(torch.Tensor)
        outputs = network.predict(image, **self.options, **(kwargs if self.takes_case else {}))
        if "logits" in outputs and "probabilities" not in outputs:
            outputs["probabilities"] = network.decision(outputs["logits"])
        return outputs
