"""The filtered images, computed only as far as the region's box needs them.

On a flat patch both filters give rounding noise around 0, which is the edge of a bin. So the results have to
equal those on the whole image bit for bit, and they come from the libraries that PyRadiomics calls.
"""

from collections.abc import Iterator

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.itk import run_filter, to_itk
from sonocad.radiomics.names import log_name
from sonocad.radiomics.settings import Settings


def filtered_images(
    image: np.ndarray, box: tuple[slice, ...], spacing: tuple[float, ...], settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """The name of each image that the settings ask for, and its part in `box`."""
    if settings.original:
        yield "original", image[box]
    if "log" in settings.filters:
        yield from laplacians(image, box, spacing, settings)
    if "wavelet" in settings.filters:
        yield from wavelet_bands(image, box, settings.wavelet)


def laplacians(
    image: np.ndarray, box: tuple[slice, ...], spacing: tuple[float, ...], settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    """ITK's scale-normalised Laplacian of Gaussian, in float32.

    Its filters are recursive, so a line's every pixel counts and no margin is wide enough. But each term is a
    derivative along one axis, smoothed along the other, and only the lines through the box need smoothing.
    """
    widest = max(settings.sigmas)
    if any(length < max(4, np.ceil(widest / step) + 1) for length, step in zip(image.shape, spacing, strict=True)):
        raise ImageError(
            f"The image, {image.shape[1]} x {image.shape[0]} pixels of {spacing[1]:g} x {spacing[0]:g} mm, is too "
            f"small for a Laplacian of Gaussian with sigma {widest:g} mm. Give smaller sigmas, or check the spacing."
        )
    # ITK is quickest along rows, so the vertical term is that of the transposed image.
    views = [(to_itk(image, spacing), box, spacing), (to_itk(image.T, spacing[::-1]), box[::-1], spacing[::-1])]
    for sigma in settings.sigmas:
        options = {"Sigma": sigma, "NormalizeAcrossScale": True, "Direction": 0}
        terms = []
        for view, (rows, columns), steps in views:
            curvature = run_filter("RecursiveGaussian", view, Order=2, **options)[:, columns].astype(np.float32)
            smooth = run_filter("RecursiveGaussian", to_itk(curvature.T, steps[::-1]), Order=0, **options)
            terms.append(smooth[:, rows].astype(float) * (1 / (steps[1] * steps[1])))
        yield log_name(sigma), (terms[0].T.astype(np.float32) + terms[1]).astype(np.float32)


def wavelet_bands(image: np.ndarray, box: tuple[slice, ...], wavelet: str) -> Iterator[tuple[str, np.ndarray]]:
    """One level of the stationary transform. A band's first letter is the filter along the rows."""
    import pywt

    margin = pywt.Wavelet(wavelet).dec_len // 2
    indices = []
    for side, length in zip(box, image.shape, strict=True):
        # The transform is periodic and needs even sides. An odd one gets its first line again at the end.
        around = np.arange(side.start - margin, side.stop + margin + (side.stop - side.start) % 2)
        indices.append(around % (length + length % 2) % length)
    inner = tuple(slice(margin, margin + side.stop - side.start) for side in box)
    for band, values in pywt.swtn(image[indices[0]][:, indices[1]], wavelet, level=1, axes=(1, 0))[0].items():
        yield "wavelet-" + band.replace("a", "L").replace("d", "H"), values[inner]
