"""A lesion's size."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import find_contours


def lesion_size(mask: np.ndarray, spacing: Sequence[float]) -> tuple[float, float]:
    """The longest diameter and the area of the largest lesion in a mask, in the unit of `spacing` (row, column)."""
    lesions, _ = ndimage.label(mask)
    index = np.bincount(lesions[mask]).argmax()
    lesion = lesions[ndimage.find_objects(lesions)[index - 1]] == index
    edge = np.vstack(find_contours(np.pad(lesion, 1), 0.5)) * spacing
    return float(pdist(edge[ConvexHull(edge).vertices]).max()), float(lesion.sum() * np.prod(spacing))
