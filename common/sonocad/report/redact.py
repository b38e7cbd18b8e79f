"""Blanking what may identify a patient in a picture that is passed around."""

import numpy as np

from sonocad.screen.filters import bounds
from sonocad.screen.scan_area import as_bytes, find_scan_area
from sonocad.screen.text import find_text

_MARGIN = 24  # pixels of the screen that are searched too, since a name may reach into the scan by one letter


def redact(image: np.ndarray, *, region: tuple[int, int, int, int] | None = None) -> np.ndarray:
    """Black out the screen around the scan, and the text that the detector finds on the scan.

    This is no guarantee: look at pictures before publishing them.

    Args:
        image: (channel, row, column), with 1 or 3 channels on a 0-255 scale.
        region: ``x0, y0, x1, y1``, end excluded, outside which everything is black: DICOM's region box.

    Returns:
        A new uint8 image of the same shape.

    Raises:
        SonocadError: if the text detector cannot run.
    """
    pixels = as_bytes(image)
    keep = find_scan_area(pixels)
    if region is not None:
        x0, y0, x1, y1 = (max(0, int(value)) for value in region)
        keep[:y0] = keep[y1:] = keep[:, :x0] = keep[:, x1:] = False
    if keep.any():
        rows, columns = bounds(keep, margin=_MARGIN)
        keep[rows, columns] &= ~find_text(pixels[:, rows, columns])
    return pixels * keep
