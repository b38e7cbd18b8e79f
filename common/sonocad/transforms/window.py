"""Cropping a scan, and leading results back to the image's own grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_numpy

from sonocad.cohort.case import REGIONS, Box
from sonocad.errors import ImageError
from sonocad.screen.scan_area import scan_box


class CropToScan(Transform):
    """Crop a picture on a 0-255 scale to the scan, leaving out the header, rulers and side panels."""

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        x0, y0, x1, y1 = scan_box(convert_to_numpy(img))
        return img[:, y0:y1, x0:x1]


class CropToScand(MapTransform):
    """Dictionary form of `CropToScan`. The first key gives the box, which also holds any `roi`. It must crop first."""

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        image = convert_to_numpy(data[self.keys[0]])
        x0, y0, x1, y1 = scan_box(image)
        roi = data.get("roi")
        if roi:
            x0, y0 = min(x0, roi[0]), min(y0, roi[1])
            x1, y1 = min(max(x1, roi[2]), image.shape[2]), min(max(y1, roi[3]), image.shape[1])
        return crop(self, data, (x0, y0, x1, y1))


class CropToRegiond(MapTransform):
    """Crop to `roi` with a `margin`, a share of its size, on each side. Without a `roi`, nothing is cropped.

    It must crop first. It notes under `region` which of the two it did.
    """

    def __init__(self, keys: KeysCollection, *, margin: float = 0, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.margin = margin

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        roi = data.get("roi")
        if not roi:
            return dict(data) | {"region": REGIONS.index("whole image")}
        rows, columns = data[self.keys[0]].shape[-2:]
        if roi[2] > columns or roi[3] > rows:
            raise ImageError(f"The region of {data.get('path')} reaches outside it. Write x0 y0 x1 y1 in its pixels.")
        box = widen(roi, (rows, columns), margin=(self.margin,) * 2)
        return crop(self, data, box) | {"region": REGIONS.index("roi")}


def widen(
    box: Sequence[float], shape: Sequence[int], *, margin: Sequence[float], least: Sequence[float] = (0, 0)
) -> Box:
    """A box with a margin (shares of its width and height) and a least width and height, cut to the image's `shape`."""
    start, end = np.reshape(box, (2, 2))
    reach = np.maximum((end - start) * np.add(0.5, margin), np.divide(least, 2))
    x0, y0 = np.floor((start + end) / 2 - reach).clip(0).astype(int).tolist()
    x1, y1 = np.ceil((start + end) / 2 + reach).clip(None, shape[::-1]).astype(int).tolist()
    return x0, y0, x1, y1


def crop(transform: MapTransform, data: Mapping[Hashable, Any], box: Box) -> dict[Hashable, Any]:
    """Cut `box` out of the transform's keys, and narrow `window` to match."""
    item = dict(data)
    x0, y0, x1, y1 = box
    for key in transform.key_iterator(item):
        item[key] = item[key][..., y0:y1, x0:x1]
    left, top = item.get("window", (0, 0))[:2]
    item["window"] = (left + x0, top + y0, left + x1, top + y1)
    return item


class RestoreGridd(Transform):
    """Move a prediction from the preprocessed image to the original one.

    `mask` holds (structure, row, column) probabilities over the whole window at any resolution. It becomes one
    plane on the original grid, with the number from 1 of the likeliest structure above the threshold, or else 0.
    `heat` is moved likewise. A volume's mask has its slices before the row.
    `boxes`, (n, 4) in pixels of the preprocessed `image`, become pixels of the original.
    """

    def __init__(self, *, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        x0, y0, x1, y1 = item["window"]
        for key in {"mask", "heat"} & item.keys():
            planes = item[key].float().reshape(1, -1, *item[key].shape[-2:])
            item[key] = torch.zeros(*item[key].shape[:-2], *item["grid"])
            item[key][..., y0:y1, x0:x1] = F.interpolate(planes, (y1 - y0, x1 - x0), mode="bilinear")[0]
        if "mask" in item:
            # Thresholding after the interpolation gives a smooth outline, not the network's coarse pixels.
            labels, best = torch.zeros(item["mask"].shape[1:], dtype=torch.uint8), self.threshold
            for value, plane in enumerate(item["mask"], 1):
                labels.masked_fill_(plane > best, value)
                best = plane.clamp(min=best)
            item["mask"] = labels[None]
        if "boxes" in item:
            rows, columns = item["image"].shape[-2:]
            scale = torch.tensor([(x1 - x0) / columns, (y1 - y0) / rows] * 2)
            item["boxes"] = item["boxes"] * scale + torch.tensor([x0, y0] * 2)
        return item
