"""Maximum and minimum filters and their kin on (row, column) arrays, many times faster than SciPy's."""

import math

import numpy as np
from scipy import ndimage

Window = tuple[slice, slice]

_CROSS, _SQUARE = ndimage.generate_binary_structure(2, 1), ndimage.generate_binary_structure(2, 2)


def dilate(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return the maximum within so many rows and columns of each pixel."""
    return _extreme(plane, rows, columns, np.maximum)


def erode(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return the minimum within so many rows and columns of each pixel."""
    return _extreme(plane, rows, columns, np.minimum)


def _extreme(plane: np.ndarray, rows: int, columns: int, choose: np.ufunc) -> np.ndarray:
    padded = pad(plane, rows, columns)
    # Flattened, each pass is one long vector operation, which doubles the length that a value stands for.
    flat = padded.ravel()
    for size, stride in (2 * rows + 1, padded.shape[1]), (2 * columns + 1, 1):
        covered = 1
        while covered < size:
            step = min(covered, size - covered)
            flat = choose(flat[: -step * stride], flat[step * stride :])
            covered += step
    return np.ndarray(plane.shape, plane.dtype, flat, strides=(padded.shape[1] * flat.itemsize, flat.itemsize))


def pad(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return a copy with its edges repeated so many times."""
    height, width = plane.shape
    padded = np.empty((height + 2 * rows, width + 2 * columns), plane.dtype)
    middle = padded[rows : rows + height]
    middle[:, columns : columns + width] = plane
    if columns:
        middle[:, :columns], middle[:, -columns:] = plane[:, :1], plane[:, -1:]
    if rows:
        padded[:rows], padded[-rows:] = middle[0], middle[-1]
    return padded


def above(plane: np.ndarray, other: np.ndarray | np.uint8) -> np.ndarray:
    """Subtract unsigned values, stopping at zero."""
    result = np.maximum(plane, other)
    result -= other
    return result


def top_hat(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return how far each pixel stands above whatever is thicker than the window."""
    return plane - dilate(erode(plane, rows, columns), rows, columns)


def connected_to(seeds: np.ndarray, mask: np.ndarray, *, diagonally: bool = False) -> np.ndarray:
    """Return the pieces of a mask that hold a seed."""
    labels, count = ndimage.label(mask, _SQUARE if diagonally else _CROSS)
    if count == 1:
        return mask & (mask & seeds).any()
    kept = np.zeros(count + 1, bool)
    kept[labels[seeds]] = True
    kept[0] = False
    return kept.take(labels)


def bounds(mask: np.ndarray, *, margin: int = 0) -> Window:
    """Return the window around a mask that is not empty."""
    rows = np.flatnonzero(mask.any(axis=1))
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].any(axis=0))
    down, across = (slice(max(0, int(own[0]) - margin), int(own[-1]) + 1 + margin) for own in (rows, columns))
    return down, across


def clusters(mask: np.ndarray, *, rows: int, columns: int) -> list[Window]:
    """Return a window around each group of pixels that touch once widened by so many rows and columns."""
    windows = []
    # Most of a mask is empty, and labelling is slow.
    for top, bottom in _runs(mask, rows):
        used = _runs(mask[top:bottom].T, columns)
        left, right = used[0][0], used[-1][1]
        labels, *edges = _label_blocks(dilate(mask[top:bottom, left:right], rows, columns))
        ys, xs = (edges[0] + top).tolist(), (edges[1] + left).tolist()
        for down, across in ndimage.find_objects(labels):
            windows.append((slice(ys[down.start], ys[down.stop]), slice(xs[across.start], xs[across.stop])))
    return windows


def cluster_sizes(mask: np.ndarray, *, reach: int) -> np.ndarray:
    """Return, for each true pixel in order, the size of its group of pixels that touch once widened by `reach`."""
    labels, ys, xs = _label_blocks(dilate(mask, reach, reach))
    y, x = np.divmod(np.flatnonzero(mask), mask.shape[1])
    groups = labels[ys.searchsorted(y, "right") - 1, xs.searchsorted(x, "right") - 1]
    return np.bincount(groups)[groups]


def _label_blocks(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label a widened mask without the many rows and columns that repeat their neighbour.

    Returns:
        The labels, and the edges of their rows and of their columns in the mask.
    """
    edges = []
    for _ in range(2):
        changes = np.ones(len(mask) + 1, bool)
        (mask[1:] != mask[:-1]).any(axis=1, out=changes[1:-1])
        edges.append(changes.nonzero()[0])
        mask = mask[edges[-1][:-1]].T
    return ndimage.label(mask, _CROSS)[0], edges[0], edges[1]


def quantile(levels: np.ndarray, share: float) -> float:
    """Return `np.quantile` of a row of bytes, in a fraction of its time."""
    ordered = np.sort(levels, kind="stable")
    place = share * (len(ordered) - 1)
    low, high = float(ordered[math.floor(place)]), float(ordered[math.ceil(place)])
    return low + (high - low) * (place % 1)


def _runs(mask: np.ndarray, reach: int) -> list[tuple[int, int]]:
    """The start and end of each stretch of rows that are not empty, once widened by `reach`."""
    places = np.flatnonzero(mask.any(axis=1))
    if not len(places):
        return []
    breaks = np.flatnonzero(places[1:] - places[:-1] > 2 * reach + 1)
    starts, ends = [int(places[0]), *places[breaks + 1].tolist()], [*places[breaks].tolist(), int(places[-1])]
    return [(max(0, start - reach), min(len(mask), end + reach + 1)) for start, end in zip(starts, ends, strict=True)]
