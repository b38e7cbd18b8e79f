"""Dotted outlines burned into a scan: turn them into masks, and paint them out."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_numpy

from sonocad.screen.dots import mask_from_dots, paint_out_dots


class DotContourToMask(Transform):
    """Turn the dotted outlines on a scan into one filled mask.

    Dots are small marks, white or of one hue, that form an evenly spaced row. They are triangulated, the
    triangles are flooded from outside, and a smooth curve through the dots that hold the flood is filled.
    Up to two missing dots in a row are bridged, or a twentieth of a long outline, and more where tissue as
    bright as the ink hides them.
    An outline that leaves the image and returns through the same edge is closed along that edge.

    The image is (channel, row, column) with 1 or 3 channels, from 0 to 1, 0 to 255, or 16-bit. The mask
    is (1, row, column), 0 or 1, in the image's container and dtype.

    Raises:
        ImageError: if there is no outline, or one is open.

    Example:
        >>> scan = np.zeros((1, 80, 120), np.uint8)
        >>> angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
        >>> scan[0, (40 + 25 * np.sin(angles)).astype(int), (60 + 40 * np.cos(angles)).astype(int)] = 255
        >>> DotContourToMask()(scan)[0, 40, [5, 60]].tolist()
        [0, 1]
    """

    backend = [TransformBackends.NUMPY]  # noqa: RUF012

    def __call__(self, img: NdarrayOrTensor, *, name: str | None = None) -> NdarrayOrTensor:
        """``name`` is what errors call the image; the default is a MetaTensor's file name."""
        return _like(mask_from_dots(convert_to_numpy(img), name=name or _name_of(img))[None], img)


class DotContourToMaskd(MapTransform):
    """Dictionary form of :class:`DotContourToMask`. It writes ``mask_key`` and leaves the image alone.

    Several ``keys`` need as many names in ``mask_key``. Errors name ``data["path"]`` if it is there.
    """

    backend = DotContourToMask.backend

    def __init__(
        self, keys: KeysCollection, mask_key: KeysCollection = "mask", *, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_keys = tuple(mask_key) if isinstance(mask_key, list | tuple) else (mask_key,)
        if len(self.mask_keys) != len(self.keys):
            raise ValueError(f"mask_key needs one name for each of the keys {self.keys}, not {mask_key!r}.")
        self.transform = DotContourToMask()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key, mask_key in self.key_iterator(result, self.mask_keys):
            result[mask_key] = self.transform(data[key], name=_name_in(data, key))
        return result


class PaintOutDots(Transform):
    """Paint out dotted outlines, closed or open, so that a network cannot read the answer from them.

    Each dot and its halo is replaced by the nearby patch of speckle that fits its surroundings best. Nothing
    is random. Shape, dtype and range are kept, and a scan without an outline is returned as it is: straight
    caliper lines and rulers do not count as one. Apply it before resizing, which blurs the dots.

    Example:
        >>> mask, clean = DotContourToMask()(scan), PaintOutDots()(scan)  # doctest: +SKIP
    """

    backend = DotContourToMask.backend

    def __call__(self, img: NdarrayOrTensor, *, name: str | None = None) -> NdarrayOrTensor:
        """``name`` is what errors call the image; the default is a MetaTensor's file name."""
        array = convert_to_numpy(img)
        painted = paint_out_dots(array, name=name or _name_of(img))
        return img if painted is array else _like(painted, img)


class PaintOutDotsd(MapTransform):
    """Dictionary form of :class:`PaintOutDots`."""

    backend = PaintOutDots.backend

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = PaintOutDots()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.transform(data[key], name=_name_in(data, key))
        return result


def _like(array: np.ndarray, img: NdarrayOrTensor) -> NdarrayOrTensor:
    return convert_to_dst_type(array, img)[0] if isinstance(img, torch.Tensor) else array.astype(img.dtype)


def _file_name(meta: Mapping[str, Any]) -> str:
    return str(meta.get("filename_or_obj") or "")


def _name_of(img: NdarrayOrTensor) -> str:
    return _file_name(getattr(img, "meta", {})) or "the image"


def _name_in(data: Mapping[Hashable, Any], key: Hashable) -> str:
    return str(data.get("path") or _file_name(data.get(f"{key}_meta_dict", {})))
