"""The last step before a model that takes its own views of a scan."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform
from monai.utils import convert_to_numpy
from PIL import Image

from sonocad.errors import ImageError


class ToScened(Transform):
    """Shrink a grey `image` and its `mask` to at most `size` pixels, and stretch its grey levels. Both become uint8.

    The stretch takes out a scanner's gain and black level. The image gains a second channel, which is 1 inside
    `roi`, or all 0 without one: hosts hand an inferer nothing but the image.
    """

    def __init__(self, *, size: int = 512) -> None:
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        image = self._shrink(item["image"])
        black, white = np.percentile(image, [0.5, 99.7])
        # The floor keeps a blank or nearly blank picture from being stretched into noise.
        image = ((image - black) * (240 / max(white - black, 32))).clip(0, 255).round()
        region = np.zeros(image.shape)
        if item.get("roi"):
            left, top, right, bottom = item["window"]
            scale = np.tile((image.shape[1] / (right - left), image.shape[0] / (bottom - top)), 2)
            x0, y0, x1, y1 = (np.subtract(item["roi"], (left, top) * 2) * scale).clip(0)
            region[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))] = 1
            if not region.any():
                raise ImageError(f"The `roi` of {item.get('path')} lies outside it. Write x0 y0 x1 y1 in its pixels.")
        item["image"] = np.stack([image, region]).astype(np.uint8)
        if "mask" in item:
            item["mask"] = (self._shrink(item["mask"]) > 0.5)[None].astype(np.uint8)
        return item

    def _shrink(self, array: Any) -> np.ndarray:
        picture = Image.fromarray(np.asarray(convert_to_numpy(array)[0], np.float32))
        scale = min(1, self.size / max(picture.size))
        width, height = (max(1, round(side * scale)) for side in picture.size)
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
