"""A lesion's size."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import find_contours

_FEWEST_POINTS = 6


def lesion_size(mask: np.ndarray, spacing: Sequence[float]) -> tuple[float, float]:
    """The longest diameter and the area of the largest lesion in a mask, in the unit of `spacing` (row, column)."""
    lesions, _ = ndimage.label(mask)
    index = np.bincount(lesions[mask]).argmax()
    lesion = lesions[ndimage.find_objects(lesions)[index - 1]] == index
    edge = np.vstack(find_contours(np.pad(lesion, 1), 0.5)) * spacing
    return float(pdist(edge[ConvexHull(edge).vertices]).max()), float(lesion.sum() * np.prod(spacing))


def ellipse_circumference(mask: np.ndarray, spacing: Sequence[float]) -> float | None:
    """The circumference of the ellipse that best fits the largest outline, in the unit of `spacing` (row, column).

    Where the array's edge cuts the region off there is no outline, so the ellipse continues beyond that edge.
    Gives None if the outline is shorter than half of the ellipse, since the rest would be a guess.
    """
    lesions, _ = ndimage.label(mask)
    index = np.bincount(lesions[mask]).argmax()
    around = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in ndimage.find_objects(lesions)[index - 1])
    arcs = [arc * spacing for arc in find_contours(ndimage.binary_fill_holes(lesions[around] == index), 0.5)]
    if sum(map(len, arcs)) < _FEWEST_POINTS:
        return None
    axes = _fit_ellipse(np.vstack(arcs))
    if axes is None:
        return None
    circumference = float(4 * axes[0] * special.ellipe(1 - (axes[1] / axes[0]) ** 2))
    seen = sum(np.linalg.norm(np.diff(arc, axis=0), axis=1).sum() for arc in arcs)
    return circumference if 2 * seen >= circumference else None


def _fit_ellipse(points: np.ndarray) -> np.ndarray | None:
    """The long and the short semi-axis, by Fitzgibbon's direct least squares in the form of Halir and Flusser."""
    centred = points - points.mean(0)
    scale = centred.std()
    x, y = centred.T / scale
    quadratic, linear = np.column_stack([x * x, x * y, y * y]), np.column_stack([x, y, np.ones(len(x))])
    to_linear = -np.linalg.lstsq(linear, quadratic, rcond=None)[0]
    scatter = quadratic.T @ (quadratic + linear @ to_linear)
    conics = np.linalg.eig([scatter[2] / 2, -scatter[1], scatter[0] / 2])[1].real.T
    a, b, c = conic = max(conics, key=lambda one: 4 * one[0] * one[2] - one[1] ** 2)
    if 4 * a * c - b**2 < 1e-9:  # the points lie on one or two straight lines
        return None
    form, (*slope, constant) = np.array([[a, b / 2], [b / 2, c]]), to_linear @ conic
    squares = (slope @ np.linalg.solve(form, slope) / 4 - constant) / np.linalg.eigvalsh(form)
    return scale * np.sqrt(np.sort(squares)[::-1]) if (squares > 0).all() else None
