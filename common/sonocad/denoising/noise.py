"""Estimating the noise of an image from the image alone."""

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy import ndimage, special

from sonocad.denoising.checks import checked_image

_HIGH_PASS = np.array(pywt.Wavelet("db2").dec_hi)
_AROUND = 5
"""The side of a neighbourhood, which covers the filter."""
_CLEARANCE = 3
"""Within this many sigmas of the lowest or highest value, noise is folded or clipped, and so too narrow."""
_EDGE = 3.5
"""A detail of more sigmas than this is an edge."""
_QUARTILE = special.ndtri(0.75)
_FEWEST = 200
"""Pixels that a trustworthy median needs."""


def estimate_sigma(image: ArrayLike) -> float:
    """The standard deviation of the white noise in a (row, column) image, in the image's own units.

    It is the median absolute value of the finest diagonal wavelet details, over 0.6745. Two kinds of background would
    drag that down, and are left out: blank areas, and the air in magnitude MR, whose Rayleigh noise has 0.66 of the
    tissue's spread. Noise that neighbouring pixels share (speckle, interpolation, JPEG) is underestimated. An image
    that is flat, or under 4 pixels both ways, gives 0.
    """
    pixels = checked_image(image)
    axes = [axis for axis, size in enumerate(pixels.shape) if size >= len(_HIGH_PASS)]
    blank = ndimage.minimum_filter(pixels, _AROUND) == ndimage.maximum_filter(pixels, _AROUND)
    usable = ~ndimage.maximum_filter(blank, 2 * _AROUND - 1)
    details = pixels
    for axis in axes:
        details = ndimage.correlate1d(details, _HIGH_PASS, axis)
        np.moveaxis(usable, axis, 0)[[0, 1, -1]] = False  # The filter reaches past the edge here.
    if not axes or not usable.any():
        return 0.0

    values, level = pixels[usable], ndimage.uniform_filter(pixels, _AROUND)[usable]
    clearance = np.minimum(level - values.min(), values.max() - level)
    sizes = np.abs(details[usable])
    sigma = np.median(sizes) / _QUARTILE
    for _ in range(2):  # The first estimate is too low where there is much air, and so lets some of it in.
        clear = sizes[(clearance > _CLEARANCE * sigma) & (sizes < _EDGE * sigma)]
        if len(clear) >= _FEWEST:
            sigma = np.median(clear) / _QUARTILE
    return float(sigma)
