"""Dotted outlines burned into a scan: turn them into masks, and paint them out.

Images are (channel, row, column) with 1 or 3 channels, from 0 to 1, 0 to 255, or 16-bit.
`name` is what errors call one.
"""

import numpy as np

from sonocad.errors import ImageError
from sonocad.screen.dots.loops import fill_loop
from sonocad.screen.dots.outlines import find_outlines
from sonocad.screen.dots.painting import paint_out


def mask_from_dots(image: np.ndarray, *, name: str = "the image") -> np.ndarray:
    """Return the (row, column) mask that the dotted outlines enclose, or refuse an open or absent outline."""
    outlines = find_outlines(_to_255(image, name)[0])
    mask = np.zeros(image.shape[1:], dtype=bool)
    for outline in outlines:
        for loop in outline.loops:
            mask |= fill_loop(loop, mask.shape)
    for outline in outlines:
        loose = outline.loose_dots(mask)
        if len(loose):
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
    return mask


def paint_out_dots(image: np.ndarray, *, name: str = "the image") -> np.ndarray:
    """Return a copy without its dotted outlines, or the image itself if it has none."""
    scaled, low, unit = _to_255(image, name)
    chains = [outline.chain for outline in find_outlines(scaled)]
    if not chains:
        return image
    painted = paint_out(scaled, chains)
    changed = painted != scaled
    values = np.clip(painted[changed].astype(float) * unit + low, image.min(), image.max())
    result = image.copy()
    result[changed] = values if image.dtype.kind == "f" else np.rint(values)
    return result


def _to_255(array: np.ndarray, name: str) -> tuple[np.ndarray, float, float]:
    """The image from 0 to 255, and the offset and unit that lead back."""
    if array.ndim != 3 or len(array) not in (1, 3) or not array.size:
        raise ImageError(
            f"The shape of {name} is {array.shape}. "
            "Dots are sought in (channel, row, column) images with 1 or 3 channels."
        )
    image = np.asarray(array, np.float32)
    low, high = min(float(image.min()), 0.0), float(image.max())
    if not np.isfinite(high - low):
        return _to_255(np.nan_to_num(image, posinf=0, neginf=0), name)
    span = high - low
    unit = 1 / 255 if span <= 1 else 1.0 if 64 <= span <= 255 else span / 255
    if (low, unit) != (0, 1):
        image = np.rint((image - low) / unit * 256) / 256  # so that 200 / 255 comes back as 200, not 199.99
    return image, low, unit
