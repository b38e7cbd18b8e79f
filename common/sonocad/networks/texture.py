"""Radiomics as the input of a head."""

import numpy as np
import torch
from scipy import ndimage

from sonocad.radiomics import Settings, extract

_LEAST_PIXELS = 25


def texture(image: torch.Tensor, region: np.ndarray, settings: Settings) -> torch.Tensor:
    """Compute the features of a (row, column) image. A speck or a line has no texture, so it is widened first."""
    if region.sum() < _LEAST_PIXELS or min(region.any(0).sum(), region.any(1).sum()) < 2:
        region = ndimage.binary_dilation(region, np.ones((5, 5)))
    features = extract(image.cpu().double().numpy(), region, settings)
    return torch.tensor(list(features.values()), dtype=torch.float64)
