"""The last steps of preprocessing, which bring a scan to the size and grey levels that a model takes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.transforms import Transform
from monai.utils import convert_to_numpy
from PIL import Image

from sonocad.errors import ImageError

IN_OUTLINE = 2


class NormaliseScand(Transform):
    """Shrink a grey `image` and its `mask` to at most `size` pixels, and stretch its grey levels. Both become uint8.

    The stretch takes out a scanner's gain and black level. The image gains a second channel, which is 1 inside
    `roi`, or all 0 without one: MONAI Label gives an inferer only the image. An `outline` takes its place, as 2.
    """

    def __init__(self, *, size: int = 512, stretch: bool = True) -> None:
        self.size = size
        self.stretch = stretch

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        image = self._shrink(item["image"])
        if self.stretch:
            black, white = np.percentile(image, [0.5, 99.7])
            # The floor keeps a blank or nearly blank picture from being stretched into noise.
            image = (image - black) * (240 / max(white - black, 32))
        image = image.clip(0, 255).round()
        region = np.zeros(image.shape)
        if item.get("roi"):
            left, top, right, bottom = item["window"]
            scale = np.tile((image.shape[1] / (right - left), image.shape[0] / (bottom - top)), 2)
            x0, y0, x1, y1 = (np.subtract(item["roi"], (left, top) * 2) * scale).clip(0)
            region[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))] = 1
            if not region.any():
                raise ImageError(f"The `roi` of {item.get('path')} lies outside it. Write x0 y0 x1 y1 in its pixels.")
        if "outline" in item:
            outline = self._shrink(item.pop("outline")) > 0.5
            if outline.any():
                region[:] = IN_OUTLINE * outline
        item["image"] = np.stack([image, region]).astype(np.uint8)
        if "mask" in item:
            item["mask"] = np.array([self._shrink(plane[None]) > 0.5 for plane in item["mask"]], np.uint8)
        return item

    def _shrink(self, array: Any) -> np.ndarray:
        picture = Image.fromarray(np.asarray(convert_to_numpy(array)[0], np.float32))
        scale = min(1, self.size / max(picture.size))
        width, height = (max(1, round(side * scale)) for side in picture.size)
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))


class ToNetworkInputd(Transform):
    """Resize and standardise a grey `image` for a convolutional network, and bring its `mask` to the same size."""

    def __init__(self, *, size: Sequence[int]) -> None:
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data) | {"image": standardise(resize(data["image"][:1], self.size))}
        if "mask" in item:
            item["mask"] = resize(item["mask"], self.size)
        return item


def resize(image: Any, size: Sequence[int]) -> torch.Tensor:
    """Resize a (channel, row, column) array, and give it as a plain float tensor."""
    batch = torch.as_tensor(image).as_subclass(torch.Tensor)[None].float()
    return F.interpolate(batch, tuple(size), mode="bilinear", antialias=True)[0]


def standardise(image: torch.Tensor) -> torch.Tensor:
    """Give an image on a 0-255 scale mean 0 and standard deviation 1. The floor keeps a blank picture blank."""
    return (image - image.mean()) / image.std().clamp(min=1)
