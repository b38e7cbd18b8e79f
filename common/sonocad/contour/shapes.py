"""Small operations on masks."""

import numpy as np
from scipy import ndimage


def disc(radius: int) -> np.ndarray:
    return np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius + 0.3


def rim(mask: np.ndarray) -> np.ndarray:
    return mask & ~ndimage.binary_erosion(mask)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * int((first & second).sum()) / max(int(first.sum() + second.sum()), 1)


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill a mask's holes. SciPy's `binary_fill_holes` is several times slower, since it works step by step."""
    labels, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return labels[1:-1, 1:-1] != labels[0, 0]


def heaviest(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The connected component of most weight (else the largest), with its holes filled. Empty if none has any."""
    labels, _ = ndimage.label(mask)
    totals = np.bincount(labels.ravel(), None if weights is None else weights.ravel())
    totals[0] = 0
    if not totals.any():
        return np.zeros_like(mask)
    # Components that tie are all kept, since taking the first would depend on the image's orientation.
    return fill_holes((totals >= totals.max() * (1 - 1e-9))[labels])


def signed_distance(mask: np.ndarray) -> np.ndarray:
    """The signed distance: negative inside, and zero halfway between an inner and an outer pixel (equation 17)."""
    padded = np.pad(mask, 1)
    outside, inside = ndimage.distance_transform_edt(~padded), ndimage.distance_transform_edt(padded)
    return np.where(padded, 0.5 - inside, outside - 0.5)[1:-1, 1:-1]


def fit_ellipse(mask: np.ndarray) -> np.ndarray:
    """The ellipse with the same centroid and second moments as `mask`."""
    points = np.argwhere(mask)
    # A pixel's own variance is 1/12, which also keeps a line of pixels from being singular.
    (a, b), (_, c) = np.linalg.inv(np.cov(points.T, bias=True) + np.eye(2) / 12)
    row, column = np.indices(mask.shape) - points.mean(0)[:, None, None]
    return a * row**2 + 2 * b * row * column + c * column**2 <= 4
