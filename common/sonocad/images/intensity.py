"""Which values show as black and white."""

import numpy as np

from sonocad.images.faults import Unusable

_WIDENED = 257  # the factor by which programs save 8 bits as 16


def value_range(pixels: np.ndarray, *, bits: int | None = None) -> tuple[float, float]:
    """The black and white of a whole file.

    A picture spans its bit depth, so that a dark scan stays dark. Sixteen bits often hold fewer, so there white is
    the largest value, but at least 255.

    Args:
        bits: The depth that the file declares, if its values have a natural white. Those of MR and CT have none.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if not max(-low, high) <= float(np.finfo(np.float32).max):  # NaN fails the comparison too
        raise Unusable("has pixels that are NaN or infinite; replace them with numbers")
    if low < 0:
        return low, high if high > low else 0.0
    if pixels.dtype.kind == "f" and not all((frame == np.rint(frame)).all() for frame in pixels):
        return 0.0, max(high, 1.0)
    if pixels.dtype.kind == "f" and high <= 1:
        return 0.0, 1.0
    if bits and bits < 16 and high < 2**bits:
        return 0.0, 2.0**bits - 1
    if bits == 16 and 255 < high <= 65535 and not any((frame % _WIDENED).any() for frame in pixels):
        return 0.0, 65535.0
    return 0.0, max(high, 255.0)


def on_black(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers whose last channel is opacity, laid on black; and that opacity from 0 to 255."""
    opacity = pixels[..., -1:] / np.float32(np.iinfo(pixels.dtype).max)
    return np.rint(pixels[..., :-1] * opacity).astype(pixels.dtype), np.rint(255 * opacity[..., 0]).astype(np.uint8)
