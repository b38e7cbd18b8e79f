"""Text, calipers and pictograms that a scanner has burned into the image."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_dst_type, convert_to_numpy
from scipy import ndimage

from sonocad.transforms.scan_area import as_bytes


def find_marks(image: np.ndarray) -> np.ndarray:
    """Return a (row, column) mask of burned-in text, calipers and body markers."""
    grey = as_bytes(image).max(axis=0)
    thin = grey - ndimage.grey_opening(grey, (1, 5))
    stems = ndimage.minimum_filter(thin, (5, 1)) > 70
    near = ndimage.maximum_filter(stems, 17)
    return ndimage.maximum_filter(near & (grey - ndimage.grey_opening(grey, 7) > 60), 3)


class PaintOutMarks(Transform):
    """Fill in the marks that :func:`find_marks` finds from their surroundings."""

    def __call__(self, image: NdarrayOrTensor) -> NdarrayOrTensor:
        array = convert_to_numpy(image)
        marks = find_marks(array)
        rows, columns = ndimage.distance_transform_edt(marks, return_distances=False, return_indices=True)
        return convert_to_dst_type(array[:, rows, columns], image)[0]


class PaintOutMarksd(MapTransform):
    """Dictionary form of :class:`PaintOutMarks`."""

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = PaintOutMarks()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.transform(result[key])
        return result
