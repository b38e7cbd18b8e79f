"""The picture that may be passed around."""

import numpy as np
from scipy import ndimage

from sonocad.transforms.marks import find_marks
from sonocad.transforms.scan_area import as_bytes, find_scan_area


def redact(image: np.ndarray, *, region: tuple[int, int, int, int] | None = None) -> np.ndarray:
    """Black out the screen around the scan, and the lines of text on it."""
    pixels = as_bytes(image)
    keep = find_scan_area(pixels) & ~ndimage.maximum_filter(find_marks(pixels), (9, 41))
    if region is not None:
        x0, y0, x1, y1 = (max(0, int(value)) for value in region)
        keep[:y0] = keep[y1:] = keep[:, :x0] = keep[:, x1:] = False
    return pixels * keep
