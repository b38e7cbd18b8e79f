"""Arrays to and from SimpleITK, which takes a while to import and which the plain features do not need."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def to_itk(array: np.ndarray, spacing: Sequence[float]) -> Any:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(np.ascontiguousarray(array), isVector=False)
    image.SetSpacing([float(step) for step in reversed(spacing)])
    return image


def run_filter(name: str, image: Any, crop: Any = ..., **options: Any) -> np.ndarray:
    """Run a SimpleITK filter and return `crop` of its result. It takes one thread, since each image has one core."""
    import SimpleITK as sitk

    step = getattr(sitk, f"{name}ImageFilter")()
    for option, value in (options | {"NumberOfThreads": 1, "NumberOfWorkUnits": 1}).items():
        getattr(step, f"Set{option}")(value)
    result = step.Execute(image)  # held by name, since the view does not keep it alive
    return sitk.GetArrayViewFromImage(result)[crop].copy()
