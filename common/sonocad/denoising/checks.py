"""What the denoiser accepts."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sonocad.errors import ImageError, SonocadError


def checked_image(image: ArrayLike) -> np.ndarray:
    """The image as float64, in which a large offset costs no precision."""
    pixels = np.asarray(image)
    if pixels.ndim != 2 or not pixels.size:
        raise ImageError(f"Denoising needs a (row, column) image of at least one pixel, not the shape {pixels.shape}.")
    if pixels.dtype.kind not in "biuf":
        raise ImageError(f"Denoising needs real numbers, not {pixels.dtype}. Of complex MR data, pass the magnitude.")
    pixels = np.ascontiguousarray(pixels, np.float64)
    bad = np.count_nonzero(~(np.abs(pixels) <= np.finfo(np.float32).max))
    if bad:
        raise ImageError(
            f"{bad} of the image's pixels are NaN, infinite or too large for float32. Replace them before denoising."
        )
    return pixels


def checked_sigma(sigma: object) -> float | None:
    if sigma is None:
        return None
    if getattr(sigma, "ndim", None) == 0:
        sigma = np.asarray(sigma).item()
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 <= float(sigma) < np.inf:
        raise SonocadError(
            f"sigma is {sigma!r}, but must be a finite number of 0 or more: the noise's standard deviation in the "
            "image's own units. Leave it out to have it estimated."
        )
    return float(sigma)
