"""The filtered images, computed only as far as the region needs them.

On a flat patch both filters give rounding noise around 0, which is the edge of a bin. To put such pixels in
PyRadiomics's bins, the values come from the libraries that it calls.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.columns import log_name
from sonocad.radiomics.itk import run_filter, to_itk
from sonocad.radiomics.region import Box, Region, widen
from sonocad.radiomics.settings import Settings

_REACH = 28
"""In sigmas. The recursive Gaussian's tail falls as exp(-1.37 x / sigma), so there it is below float64's rounding."""
_FAINT = 1e-8
"""As a share of the brightest pixel. Below it, float32 no longer hides the rounding of float64."""


def filtered_images(
    image: np.ndarray, region: Region, spacing: tuple[float, ...], settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """The name of each image that the settings ask for, and its pixels in the region's box."""
    if settings.original:
        yield "original", image[region.box]
    if "log" in settings.filters:
        for sigma in settings.sigmas:
            yield log_name(sigma), laplacian(image, region, spacing, sigma)
    if "wavelet" in settings.filters:
        yield from wavelet_bands(image, region.box, settings.wavelet)


def laplacian(image: np.ndarray, region: Region, spacing: tuple[float, ...], sigma: float) -> np.ndarray:
    """ITK's scale-normalised Laplacian of Gaussian, in float32.

    Its filters are recursive, so even the farthest pixel of a line changes their rounding. That shows only where
    the result is nearly 0, and only then is the whole image filtered.
    """
    if any(length < max(4, np.ceil(sigma / step) + 1) for length, step in zip(image.shape, spacing, strict=True)):
        raise ImageError(
            f"The image, {image.shape[1]} x {image.shape[0]} pixels of {spacing[1]:g} x {spacing[0]:g} mm, is too "
            f"small for a Laplacian of Gaussian with sigma {sigma:g} mm. Give smaller sigmas, or check the spacing."
        )
    window = widen(region.box, [max(4, math.ceil(_REACH * sigma / step)) for step in spacing])
    near = image[window]
    box = tuple(slice(b.start - w.start, b.stop - w.start) for b, w in zip(region.box, window, strict=True))
    result = _laplacian(near, box, spacing, sigma)
    if near.size < image.size:
        brightest = max(float(image.max()), -float(image.min()))
        if not np.abs(result[region.mask]).min() > _FAINT * brightest:
            return _laplacian(image, region.box, spacing, sigma)
    return result


def _laplacian(image: np.ndarray, box: Box, spacing: tuple[float, ...], sigma: float) -> np.ndarray:
    """Each term is a derivative along one axis, smoothed along the other. Only lines through `box` need smoothing."""
    gaussian = partial(run_filter, "RecursiveGaussian", Sigma=sigma, NormalizeAcrossScale=True)
    source, every, (rows, columns) = to_itk(image, spacing), slice(None), box
    total = np.zeros(image[box].shape, np.float32)
    for direction, lines, rest in (0, (every, columns), (rows, every)), (1, (rows, every), (every, columns)):
        curvature = gaussian(source, lines, Order=2, Direction=direction)
        term = gaussian(to_itk(curvature, spacing), rest, Direction=1 - direction)
        step = spacing[1 - direction]
        total += term.astype(float) * (1 / (step * step))
    return total


def wavelet_bands(image: np.ndarray, box: Box, wavelet: str) -> Iterator[tuple[str, np.ndarray]]:
    """One level of the stationary transform. A band's first letter is the filter along the rows."""
    import pywt

    margin = pywt.Wavelet(wavelet).dec_len // 2
    indices, inner = [], []
    for side, length in zip(box, image.shape, strict=True):
        # The transform needs even sides, and an odd image gets its first line again at the end.
        start, stop = side.start - margin, side.stop + margin + (side.stop - side.start) % 2
        if start < 0 or stop > length:  # where it wraps around, PyWavelets adds in another order
            start, stop = 0, length + length % 2
        indices.append(np.arange(start, stop) % length)
        inner.append(slice(side.start - start, side.stop - start))
    for band, values in pywt.swtn(image[indices[0]][:, indices[1]], wavelet, level=1, axes=(1, 0))[0].items():
        yield "wavelet-" + band.replace("a", "L").replace("d", "H"), values[tuple(inner)]
