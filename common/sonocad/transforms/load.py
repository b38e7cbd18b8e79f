"""The first step of every bundle's preprocessing."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform

from sonocad.images import Scan, Volume, load_image, load_volume
from sonocad.images.load import frame_index
from sonocad.screen.reference import mask_from
from sonocad.transforms.intensity import ToGrey


class LoadScand(Transform):
    """Replace the path under `image` by its picture, float32 (channel, row, column) from 0 to 255.

    It reads `frame` if given, and adds `path`, `spacing`, `grid` (rows, columns) and `window`, the part of that
    grid which the array covers. Cropping narrows the window, and `RestoreGridd` leads results back through it.

    A training case also has `mask`: paths, or "dots". That becomes a (structure, row, column) array of 0 and 1,
    with one plane unless `mask_value` names structures. `has_mask` says whether it is an annotation or only zeros
    that let the case share a batch.
    An `outline`, which is a mask given as a model's input, is loaded likewise.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        path, frame = Path(item["image"]), item.get("frame")
        scan = load_image(path, frame)
        rows, columns = scan.header.shape
        spacing = scan.header.spacing_with(item.get("spacing_mm"))
        item.update(
            image=scan.display().astype(np.float32),
            path=str(path),
            spacing=spacing and spacing[-2:],
            grid=(rows, columns),
            window=(0, 0, columns, rows),
        )
        value = item.get("mask_value")
        planes = np.arange(1, 1 + (len(value) if isinstance(value, Mapping) else 1))[:, None, None]
        for key in {"mask", "outline"} & item.keys():
            source = item[key]
            mask = mask_from(source, scan, path, frame, value) if source else np.zeros((rows, columns))
            item |= {key: (mask == planes).astype(np.float32), f"has_{key}": bool(source)}
        return item


class LoadVolumed(Transform):
    """Like `LoadScand`, but grey, in the image's own units, and with all slices of a volume. It reads no mask.

    For a volume it settles `frame`, the slice that `roi` is drawn on.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = {key: value for key, value in data.items() if key != "mask"}
        path = Path(item["image"])
        scan: Scan | Volume = load_image(path, item.get("frame"))
        header = scan.header
        if header.kind == "volume":
            scan, item["frame"] = load_volume(path), frame_index(item.get("frame"), header.frames)
        else:
            item["frame"] = None
        rows, columns = header.shape
        return item | {
            "image": ToGrey()(scan.pixels),
            "spacing": header.spacing_with(item.get("spacing_mm")),
            "path": str(path),
            "grid": (rows, columns),
            "window": (0, 0, columns, rows),
        }
