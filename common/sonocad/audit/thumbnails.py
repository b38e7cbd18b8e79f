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


def resize(planes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resize the last two axes, as Pillow's bilinear filter does."""
    return _triangle(planes.shape[-2], rows).T @ planes @ _triangle(planes.shape[-1], columns)


@lru_cache(maxsize=512)
def _gaussian(length: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, truncate=3)


@lru_cache(maxsize=256)
def _box(length: int, size: int) -> np.ndarray:
    return ndimage.correlate1d(np.eye(length, dtype=np.float32), np.full(size, 1 / size))


def _triangle(old: int, new: int) -> np.ndarray:
    step = old / new
    centres = (np.arange(new) + 0.5) * step - 0.5
    reach = int(np.ceil(max(step, 1)))
    sources = np.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)[:, None]
    weights = np.maximum(1 - np.abs(sources - centres) / max(step, 1), 0) * (sources >= 0) * (sources < old)
    matrix = np.zeros((old + 2 * reach + 1, new), np.float32)
    matrix[sources + reach, np.arange(new)] = weights / weights.sum(axis=0)
    return matrix[reach : reach + old]
