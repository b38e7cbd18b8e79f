"""A still that is given as an array or a PIL image. It reads like the lossless file that holds the same pixels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sonocad.images.faults import Unusable
from sonocad.images.header import Header
from sonocad.images.intensity import on_black, value_range
from sonocad.images.raster import flatten
from sonocad.images.scan import Decoded
from sonocad.in_memory import content_of


def as_array(picture: Image.Image) -> np.ndarray:
    """The picture's present frame, upright and on black."""
    return flatten(ImageOps.exif_transpose(picture) or picture)[0]


def read_header(path: Path) -> Header:
    rows, columns, _ = _channel_last(content_of(path)).shape
    return Header((rows, columns))


def decode(path: Path) -> Decoded:
    pixels = _channel_last(content_of(path))
    if pixels.shape[-1] == 4:
        pixels = _without_opacity(pixels)
    bits = 16 if pixels.dtype == np.uint16 else None
    return Decoded(read_header(path), pixels[None], value_range(pixels[None], bits=bits))


def _channel_last(pixels: np.ndarray) -> np.ndarray:
    """No scan is as narrow as four pixels, so the shape tells where the channels are."""
    if pixels.dtype.kind not in "uif":
        raise Unusable(f"holds values of the type {pixels.dtype}; give its grey levels or colours as numbers")
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.ndim == 3 and pixels.shape[-1] in (1, 3, 4):
        return pixels
    if pixels.ndim == 3 and len(pixels) in (1, 3):
        return np.moveaxis(pixels, 0, -1)
    raise Unusable(
        f"has the shape {pixels.shape}; give one picture as (rows, columns) or (rows, columns, 3), or several as a list"
    )


def _without_opacity(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.uint16):
        return on_black(pixels)[0]
    return pixels[..., :3] * (pixels[..., 3:] / max(pixels[..., 3].max(), 1))
