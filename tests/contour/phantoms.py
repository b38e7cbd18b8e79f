"""Planted lesions."""

import numpy as np
from scipy import ndimage


def ellipse(shape=(96, 128), centre=(44, 70), radii=(14, 22), angle=0.5, lobes=0.0):
    y, x = np.indices(shape) - np.reshape(centre, (2, 1, 1))
    u, v = (y * np.cos(angle) - x * np.sin(angle)) / radii[0], (y * np.sin(angle) + x * np.cos(angle)) / radii[1]
    return np.hypot(u, v) < 1 + lobes * np.cos(5 * np.arctan2(u, v))


def ellipsoid(slices=21, thickness=2.0, centre=(10, 44, 70), radii=(13, 15, 20), drift=0.0):
    """Radii are in pixels, and a slice is `thickness` pixels thick. `drift` shears the columns along the slices."""
    z, y, x = np.indices((slices, 96, 128)) - np.reshape(centre, (3, 1, 1, 1))
    z = z * thickness
    return (z / radii[0]) ** 2 + (y / radii[1]) ** 2 + ((x - drift * z) / radii[2]) ** 2 < 1


def scan(pattern, contrast=60.0, noise=8.0, seed=0):
    blurred = ndimage.gaussian_filter(pattern.astype(float), 0.8, axes=(-2, -1))
    return 100 + contrast * blurred + np.random.default_rng(seed).normal(0, noise, pattern.shape)


def box(mask, margin=0.4):
    points = np.argwhere(mask)[:, :-3:-1]
    low, high = points.min(0), points.max(0) + 1
    return tuple(np.concatenate([low - margin * (high - low), high + margin * (high - low)]).round().astype(int))


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())
