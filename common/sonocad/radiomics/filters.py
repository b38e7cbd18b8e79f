"""The filtered images, computed only as far as the region needs them.

On a flat patch the filters give rounding noise around 0, which is the edge of a bin. To put such pixels in
PyRadiomics's bins, the values are those of the libraries that it calls, bit for bit.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.columns import log_name
from sonocad.radiomics.gaussian import gaussian
from sonocad.radiomics.itk import run_filter, to_itk
from sonocad.radiomics.region import Box, Region, widen, within
from sonocad.radiomics.settings import Settings

_REACH = 28
"""In sigmas. The recursive Gaussian's tail falls as exp(-1.37 x / sigma), so there it is below float64's rounding."""
_FAINT = 1e-8
"""As a share of the brightest pixel. Below it, float32 no longer hides the rounding of float64."""


def filtered_images(
    image: np.ndarray, region: Region, kind: str, settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """The name of each image of one type, and its pixels in the region's box."""
    if kind == "original":
        yield kind, image[region.box]
    elif kind == "log":
        for sigma in settings.sigmas:
            yield log_name(sigma), laplacian(image, region, sigma)
    elif kind == "wavelet":
        yield from wavelet_bands(image, region.box, settings.wavelet, settings.flat_axis(image.ndim))
    elif kind == "gradient":
        window = widen(region.box, [1] * image.ndim)
        near, box = to_itk(image[window], region.spacing), within(region.box, window)
        yield kind, run_filter("GradientMagnitude", near, box, UseImageSpacing=settings.gradient_use_spacing)
    else:
        yield kind, _remapped(image[region.box].astype(float), _peak(image), kind)


def _peak(image: np.ndarray) -> np.float64:
    return np.float64(max(float(image.max()), -float(image.min())))


@np.errstate(all="ignore")  # a black image gives NaN, which is reported later
def _remapped(values: np.ndarray, peak: np.float64, kind: str) -> np.ndarray:
    """Apply a function to each value, scaled so that the whole image's largest magnitude stays the same."""
    if kind == "square":
        return (1 / np.sqrt(peak) * values) ** 2
    if kind == "squareroot":
        return np.sign(values) * np.sqrt(np.abs(values) * peak)
    if kind == "logarithm":
        return np.sign(values) * np.log(np.abs(values) + 1) * (peak / np.log(peak + 1))
    return np.exp(np.log(peak) / peak * values)


def laplacian(image: np.ndarray, region: Region, sigma: float) -> np.ndarray:
    """ITK's scale-normalised Laplacian of Gaussian, in float32.

    Its filters are recursive, so even the farthest pixel of a line changes their rounding. That shows only where
    the result is nearly 0, and only then is the whole image filtered.
    """
    spacing = region.spacing
    if any(length < max(4, np.ceil(sigma / step) + 1) for length, step in zip(image.shape, spacing, strict=True)):
        size, steps = (" x ".join(f"{number:g}" for number in numbers[::-1]) for numbers in (image.shape, spacing))
        raise ImageError(
            f"The image, {size} pixels of {steps} mm, is too small for a Laplacian of Gaussian with sigma "
            f"{sigma:g} mm. Give smaller sigmas, or check the spacing."
        )
    window = widen(region.box, [max(4, math.ceil(_REACH * sigma / step)) for step in spacing])
    near = image[window]
    result = _laplacian(near, within(region.box, window), spacing, sigma)
    if near.size < image.size and not np.abs(result[region.mask]).min() > _FAINT * _peak(image):
        return _laplacian(image, region.box, spacing, sigma)
    return result


def _laplacian(image: np.ndarray, box: Box, spacing: Sequence[float], sigma: float) -> np.ndarray:
    """Each term is a derivative along one axis, smoothed along the others. Only lines through `box` need smoothing."""
    axes = range(image.ndim)[::-1]
    total = np.zeros(image[box].shape, np.float32)
    for first in axes:
        term = image
        for axis in first, *(other for other in axes if other != first):
            term = gaussian(term, axis, box[axis], sigma=sigma, step=spacing[axis], curvature=axis == first)
        total += term.astype(float) * (1 / (spacing[first] * spacing[first]))
    return total


def wavelet_bands(
    image: np.ndarray, box: Box, wavelet: str, flat_axis: int | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """One level of the stationary transform. A band's first letter is the filter along the rows."""
    import pywt

    bank = pywt.Wavelet(wavelet)
    margin = bank.dec_len // 2
    axes = [axis for axis in range(image.ndim) if axis != flat_axis]
    window, inner = list(box), {}
    for axis in axes:
        side, length = box[axis], image.shape[axis]
        start, stop = side.start - margin, side.stop + margin + (side.stop - side.start) % 2
        if start < 0 or stop > length:  # where it wraps around, PyWavelets adds in another order
            start, stop = 0, length
        window[axis], inner[axis] = slice(start, stop), slice(side.start - start, side.stop - start)

    def split(name: str, values: np.ndarray, axes: list[int]) -> Iterator[tuple[str, np.ndarray]]:
        """Depth first, so that a volume's eight bands are never all in memory."""
        if not axes:
            yield name, values
            return
        *rest, axis = axes
        if values.shape[axis] % 2:  # the transform needs an even side, so the first line comes again at the end
            values = np.concatenate([values, values.take([0], axis)], axis)
        for letter, band in zip("LH", pywt.swt(values, bank, level=1, axis=axis)[0], strict=True):
            yield from split(name + letter, band[(slice(None),) * axis + (inner[axis],)], rest)

    return split("wavelet-", image[tuple(window)], axes)
