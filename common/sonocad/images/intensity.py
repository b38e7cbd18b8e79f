"""Which values show as black and white."""

import numpy as np

from sonocad.images.faults import Unusable


def value_range(pixels: np.ndarray, *, fitted: bool, bits: int | None = None) -> tuple[float, float]:
    """The black and white of a whole file.

    A picture spans its bit depth, so that a dark scan stays dark. Sixteen bits often hold fewer, so unless a
    smaller depth is declared it is the least of 8, 10, 12 and 16 bits that holds the values.

    Args:
        fitted: The values have no natural white (MR, CT), so past 8 bits the brightest one is taken.
        bits: The depth that the file declares.
    """
    low, high = float(pixels.min()), float(pixels.max())
    if not max(-low, high) <= float(np.finfo(np.float32).max):  # NaN fails the comparison too
        raise Unusable("has pixels that are NaN or infinite; replace them with numbers")
    if pixels.dtype.kind == "f" and low >= 0 and high <= 1:
        return 0.0, 1.0
    if low >= 0 and (pixels.dtype.kind != "f" or all((frame == np.rint(frame)).all() for frame in pixels)):
        depths = [8] if fitted else [bits] if bits and bits < 16 else [8, 10, 12, 16]
        for depth in depths:
            if high < 2**depth:
                return 0.0, 2.0**depth - 1
    return min(low, 0.0), high if high > low else max(high, 0.0)
