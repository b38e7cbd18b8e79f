"""The last preprocessing step, which outlines the lesion with an active contour."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform

from sonocad.contour import ContourError
from sonocad.transforms.geodesic import GeodesicContourd

OUTLINED, ONLY_ROI = 1, -1


class OutlineLesiond(Transform):
    """Run `GeodesicContourd`, and give `image` two more channels, since an inferer gets nothing but the image.

    The second is `OUTLINED` in the lesion. Where the contour fails, `error` says why, and the middle of the `roi` is
    marked `ONLY_ROI` instead, so that the case still gets a score. The third is a pixel's area in mm², or 0.

    Args:
        settings: those of `sonocad.contour.Settings`.
    """

    def __init__(self, *, settings: Mapping[str, Any]) -> None:
        self.contour = GeodesicContourd("image", mask_keys="outline", **settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        image = np.asarray(item["image"], np.float32)
        try:
            region = OUTLINED * np.asarray(self.contour(item)["outline"], np.float32)
        except ContourError as error:
            item["error"], region = str(error), np.zeros_like(image)
            start, end = np.subtract(item["roi"], item["window"][:2] * 2).reshape(2, 2)
            x, y = ((np.arange(size) + 0.5 - (start + end)[axis] / 2) for axis, size in enumerate(image.shape[:-3:-1]))
            radii = np.maximum((end - start) / 3, 1)
            plane = region[0, item["frame"]] if image.ndim == 4 else region[0]
            plane[np.add.outer((y / radii[1]) ** 2, (x / radii[0]) ** 2) <= 1] = ONLY_ROI
        area = np.prod(item["spacing"][-2:]) if item.get("spacing") else 0
        return item | {"image": np.concatenate([image, region, np.full_like(image, area)])}
