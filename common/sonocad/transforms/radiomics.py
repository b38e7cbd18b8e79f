"""Radiomic features as a transform."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_numpy

from sonocad.errors import ImageError
from sonocad.radiomics import Settings, extract, feature_names


class Radiomics(Transform):
    """The features of the region under a mask, as a float64 vector in the order of `names`.

    Those of a volume are in the order of `volume_names`.

    Args:
        parameter_file: A PyRadiomics parameter file.
        settings: Those of `sonocad.radiomics.Settings`. They take precedence over the file.

    Raises:
        ImageError: on a call, if the region has no defined values.

    Example:
        >>> radiomics = Radiomics(bin_width=4, classes=["firstorder"])
        >>> features = radiomics(np.arange(16).reshape(1, 4, 4), np.ones((1, 4, 4)))
        >>> float(features[radiomics.names.index("original_firstorder_Mean")])
        7.5
    """

    def __init__(self, *, parameter_file: str | Path | None = None, **settings: Any) -> None:
        self.settings = Settings.from_options(settings, parameter_file=parameter_file)
        self.names = feature_names(self.settings)
        self.volume_names = feature_names(self.settings, dimensions=3)

    def __call__(  # type: ignore[override]
        self, img: NdarrayOrTensor, mask: NdarrayOrTensor, spacing: Sequence[float] | float | None = None
    ) -> NdarrayOrTensor:
        """`img` is (1, [slice,] row, column), and `mask` may lack the channel. A tensor gives a tensor, on the CPU."""
        image, region = np.asarray(convert_to_numpy(img)), np.asarray(convert_to_numpy(mask))
        if image.ndim < 3 or len(image) != 1:
            raise ImageError(f"Radiomics takes one channel in front, not the shape {image.shape}. Use ToGrey.")
        if region.ndim == image.ndim and len(region) == 1:
            region = region[0]
        # Loaders make float32 of every file, whereas PyRadiomics filters a file of integers in float64.
        pixels = image[0].astype(float) if image.dtype.kind == "f" else image[0]
        steps = None if spacing is None else np.ravel(convert_to_numpy(spacing)).tolist()
        if steps and len(steps) == 1:
            steps *= pixels.ndim
        features = np.array(list(extract(pixels, region, self.settings, spacing=steps).values()))
        return torch.from_numpy(features) if isinstance(img, torch.Tensor) else features


class Radiomicsd(MapTransform):
    """Dictionary form of `Radiomics`. It keeps each image, and adds its features as `{key}_{postfix}`.

    Args:
        spacing_key: Holds one spacing, or one for each axis as the loaders add it. Where it is None or absent, 1.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        mask_key: str = "mask",
        spacing_key: str = "spacing",
        postfix: str = "radiomics",
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_key, self.spacing_key, self.postfix = mask_key, spacing_key, postfix
        self.radiomics = Radiomics(**settings)
        self.names, self.volume_names = self.radiomics.names, self.radiomics.volume_names

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        for key in self.key_iterator(item):
            item[f"{key}_{self.postfix}"] = self.radiomics(item[key], item[self.mask_key], item.get(self.spacing_key))
        return item
