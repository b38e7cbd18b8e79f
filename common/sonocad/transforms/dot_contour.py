"""Dotted outlines burned into a scan: turn them into masks, and paint them out."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import TransformBackends, convert_to_dst_type, convert_to_numpy

from sonocad.errors import ImageError
from sonocad.screen.dots.loops import fill_loop
from sonocad.screen.dots.outlines import find_outlines
from sonocad.screen.dots.painting import paint_out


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
        name = name or _file_name(getattr(img, "meta", {})) or "the image"
        image = _to_255(_checked(img, name))[0]
        mask = np.zeros(image.shape[1:], dtype=bool)
        outlines = find_outlines(image)
        for outline in outlines:
            for loop in outline.loops:
                mask |= fill_loop(loop, mask.shape)
        for outline in outlines:
            if len(loose := outline.loose_dots(mask)):
                row, column = np.rint(loose.mean(axis=0)).astype(int)
                raise ImageError(
                    f"The dotted outline around x={column}, y={row} in {name} is open. "
                    "Close the outline, or give the image a mask file."
                )
        if not mask.any():
            raise ImageError(
                f"No closed dotted outline was found in {name}. "
                "Outline the region with white or coloured dots, or give the image a mask file."
            )
        return _like(mask[None], img)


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
        array = _checked(img, name or _file_name(getattr(img, "meta", {})) or "the image")
        image, low, unit = _to_255(array)
        chains = [outline.chain for outline in find_outlines(image)]
        if not chains:
            return img
        painted = paint_out(image, chains)
        changed = painted != image
        values = np.clip(painted[changed].astype(float) * unit + low, array.min(), array.max())
        result = array.copy()
        result[changed] = values if array.dtype.kind == "f" else np.rint(values)
        return _like(result, img)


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


def _checked(img: NdarrayOrTensor, name: str) -> np.ndarray:
    array = np.asarray(convert_to_numpy(img))
    if array.ndim != 3 or len(array) not in (1, 3) or not array.size:
        raise ImageError(
            f"The shape of {name} is {array.shape}. "
            "Dots are sought in (channel, row, column) images with 1 or 3 channels."
        )
    return array


def _to_255(array: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The image from 0 to 255, and the offset and unit that lead back."""
    image = np.nan_to_num(array.astype(np.float32), copy=False, posinf=0, neginf=0)
    low = min(float(image.min()), 0.0)
    span = float(image.max()) - low
    unit = 1 / 255 if span <= 1 else 1.0 if 64 <= span <= 255 else span / 255
    if (low, unit) != (0, 1):
        image = np.rint((image - low) / unit * 256) / 256  # so that 200 / 255 comes back as 200, not 199.99
    return image, low, unit


def _like(array: np.ndarray, img: NdarrayOrTensor) -> NdarrayOrTensor:
    return convert_to_dst_type(array, img)[0] if isinstance(img, torch.Tensor) else array.astype(img.dtype)


def _file_name(meta: Mapping[str, Any]) -> str:
    return str(meta.get("filename_or_obj") or "")


def _name_in(data: Mapping[Hashable, Any], key: Hashable) -> str:
    return str(data.get("path") or _file_name(data.get(f"{key}_meta_dict", {})))
