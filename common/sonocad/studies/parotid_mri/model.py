"""The parotid MRI study's model: a belief network on the shape and texture of an outlined lesion."""

from typing import Literal

import numpy as np
import torch

from sonocad.heads import Logistic
from sonocad.networks.export import Network
from sonocad.networks.model import Model, Output, Sizes, region_output
from sonocad.studies.parotid_mri.belief_network import BeliefNetwork
from sonocad.studies.parotid_mri.features import FEATURES, lesion_features
from sonocad.studies.parotid_mri.preprocessing import OUTLINED


class ParotidModel(Model):
    """The contour learns nothing, so the model outlines whether or not the cohort has masks."""

    pixel_area: torch.Tensor
    """The training scans' median, in mm², or 0 if they had no spacing. A lesion's area is then in pixels."""

    def __init__(self, *, classifier: Literal["belief", "logistic"] = "belief", sizes: Sizes | None = None) -> None:
        super().__init__(sizes)
        classes = self.sizes["classes"]
        self.head = BeliefNetwork(classes) if classifier == "belief" else Logistic(len(FEATURES), classes)
        self.register_buffer("pixel_area", torch.tensor(0.0))
        self.shape_heads()

    @property
    def outputs(self) -> frozenset[Output]:
        return frozenset(("probabilities", "mask") if self.sizes["classes"] else ("mask",))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(features)

    def networks(self) -> dict[str, Network]:
        if not (isinstance(self.head, BeliefNetwork) and self.sizes["classes"]):
            return {}
        belief = Network(
            run=self.head,
            input="features",
            shape=(len(FEATURES),),
            dtype=torch.float64,
            takes="`sonocad.studies.parotid_mri.features.lesion_features` of the contour's largest slice, "
            "with the area in "
            f"{'mm²' if self.pixel_area else 'pixels'}: {', '.join(FEATURES)}.",
            gives={"logits": "Class scores before calibration."},
        )
        return {"belief_network": belief}

    @staticmethod
    def measure(scan: torch.Tensor) -> tuple[torch.Tensor, float]:
        """Compute the features in pixels, on the lesion's largest slice. Also give the area of a pixel."""
        image, region, area = scan.cpu().numpy().reshape(3, -1, *scan.shape[-2:])
        largest = np.count_nonzero(region, axis=(1, 2)).argmax()
        features = lesion_features(image[largest], region[largest] != 0)
        return torch.tensor(list(features.values()), dtype=torch.float64), float(area.flat[0])

    def in_own_units(self, features: torch.Tensor, pixel_area: float) -> torch.Tensor:
        """Give the lesion's area the unit that training had. Unknown spacing is taken to be the usual one."""
        features = features.clone()
        if self.pixel_area:
            features[FEATURES.index("lesion_log_area")] += np.log(pixel_area or float(self.pixel_area))
        return features

    def predict(self, scan: torch.Tensor) -> dict[str, torch.Tensor]:
        mask = (scan[1] == OUTLINED)[None, None].float()
        if "probabilities" not in self.outputs:
            return {"mask": mask}
        logits = self(self.in_own_units(*self.measure(scan))[None]).to(self.task_json.device)
        return {"mask": mask, "logits": logits, "region": region_output("predicted mask" if mask.any() else "roi")}
