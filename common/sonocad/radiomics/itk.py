"""Arrays to and from SimpleITK, which takes a while to import and which the plain features do not need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Placement(NamedTuple):
    """Where an image lies, as SimpleITK's `GetOrigin` and `GetDirection` give it.

    It changes only how resampling rounds. That decides the mask where a new pixel lies midway between two old ones.
    """

    origin: Sequence[float]
    direction: Sequence[float]


def to_itk(array: np.ndarray, spacing: Sequence[float], placement: Placement | None = None) -> Any:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(np.ascontiguousarray(array), isVector=False)
    image.SetSpacing([float(step) for step in reversed(spacing)])
    if placement:
        image.SetOrigin(placement.origin)
        image.SetDirection(placement.direction)
    return image


def run_filter(name: str, image: Any, crop: Any = ..., **options: Any) -> np.ndarray:
    """Run a SimpleITK filter and return `crop` of its result. It takes one thread, since each image has one core."""
    import SimpleITK as sitk

    step = getattr(sitk, f"{name}ImageFilter")()
    for option, value in (options | {"NumberOfThreads": 1, "NumberOfWorkUnits": 1}).items():
        getattr(step, f"Set{option}")(value)
    result = step.Execute(image)  # held by name, since the view does not keep it alive
    return sitk.GetArrayViewFromImage(result)[crop].copy()
