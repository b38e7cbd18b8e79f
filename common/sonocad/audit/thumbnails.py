"""Linear filters for small float32 planes. At this size a matrix product is several times faster than SciPy."""

from functools import lru_cache

import numpy as np
from scipy import ndimage


def blur(plane: np.ndarray, down: float, across: float) -> np.ndarray:
    """Apply a Gaussian with these standard deviations, cut off at three of them."""
    if down:
        plane = _gaussian(len(plane), down).T @ plane
    return plane @ _gaussian(plane.shape[1], across)


def box_mean(plane: np.ndarray, size: int) -> np.ndarray:
    return _box(len(plane), size).T @ plane @ _box(plane.shape[1], size)


@lru_cache(maxsize=512)
def _gaussian(length: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, truncate=3)


@lru_cache(maxsize=256)
def _box(length: int, size: int) -> np.ndarray:
    return ndimage.correlate1d(np.eye(length, dtype=np.float32), np.full(size, 1 / size))
