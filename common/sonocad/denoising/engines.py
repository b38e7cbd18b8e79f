"""BM3D on any image: our own engine, and the `bm3d` package with the same interface."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from sonocad.denoising.checks import checked_image, checked_sigma
from sonocad.denoising.noise import estimate_sigma
from sonocad.errors import SonocadError

_SMALLEST = 16
"""Smaller images are mirrored up to this size, so that there are blocks to match."""
_CONTRAST = 1e12
"""With a range of more sigmas than this the noise is lost in rounding, and with less than its inverse, the image."""
_REFERENCE_LOCK = threading.Lock()


def bm3d(image: ArrayLike, sigma: float | None = None, *, threads: int | None = None) -> np.ndarray:
    """Remove white Gaussian noise from a (row, column) image by block matching and 3D filtering.

    Similar 8 x 8 blocks are stacked and filtered together: first by a hard threshold on their 3D spectrum, then by a
    Wiener filter that takes the first result as its pilot. Scaling or shifting the intensities does the same to the
    result, which is float32.

    Args:
        sigma: the noise's standard deviation, in the image's own units. By default, `estimate_sigma(image)`.
        threads: by default, one for each core. The result is the same, bit for bit, with any number.
    """
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(threads, Integral) or threads < 1:
        raise SonocadError(f"threads is {threads!r}, but must be a whole number of 1 or more. Leave it out to use all.")

    def engine(pixels: np.ndarray, sigma: float) -> np.ndarray:
        from sonocad.denoising.stages import run_stages  # Numba is slow to import.

        centre = _commonest_level(pixels)
        noisy = ((pixels - centre) / sigma).astype(np.float32)
        # A pool that lives for one call is safe to fork around, and to use from many threads.
        with ThreadPoolExecutor(threads) as pool:
            clean = run_stages(noisy, map if threads == 1 else pool.map)
        return clean.astype(np.float64) * sigma + centre

    return _denoise(engine, image, sigma)


def reference_bm3d(image: ArrayLike, sigma: float | None = None) -> np.ndarray:
    """`bm3d` through the package of that name, which is for non-commercial use only."""
    package = reference_package()
    profile = package.BM3DProfile()
    profile.num_threads = 1  # With more, its results do not repeat.

    def engine(pixels: np.ndarray, sigma: float) -> np.ndarray:
        low, span = pixels.min(), np.ptp(pixels)  # Its matching thresholds assume intensities from 0 to 1.
        with _REFERENCE_LOCK:  # Its binary makes no promise about threads.
            return package.bm3d((pixels - low) / span, sigma / span, profile) * span + low

    return _denoise(engine, image, sigma)


def reference_package() -> ModuleType:
    try:
        import bm3d as package
    except (ImportError, OSError) as error:
        raise SonocadError(
            f"The engine 'bm3d' cannot be loaded ({error}). Use the engine 'sonocad', or run `pip install bm3d` "
            "if its non-commercial licence suits you."
        ) from error
    return package


def _commonest_level(pixels: np.ndarray) -> float:
    """The mean of the tightest quarter of the local means: the background, if there is one.

    Shrinkage pulls the mean of a group towards zero. With zero put here, that flattens the background on any scale.
    """
    levels = np.sort(ndimage.uniform_filter(pixels, 16)[::4, ::4], axis=None)
    quarter = len(levels) // 4
    first = np.argmin(levels[quarter:] - levels[:-quarter])
    return float(levels[first : first + quarter + 1].mean())


def _denoise(engine: Callable[[np.ndarray, float], np.ndarray], image: ArrayLike, sigma: float | None) -> np.ndarray:
    sigma, pixels = checked_sigma(sigma), checked_image(image)
    if sigma is None:
        sigma = estimate_sigma(pixels)
    span = float(np.ptp(pixels))
    if not 0 < span < sigma * _CONTRAST:
        return pixels.astype(np.float32)
    rows, columns = pixels.shape
    pixels = np.pad(pixels, [(0, max(_SMALLEST - size, 0)) for size in pixels.shape], mode="symmetric")
    return engine(pixels, min(sigma, span * _CONTRAST))[:rows, :columns].astype(np.float32)
