"""Arrays to and from SimpleITK, which takes a while to import and which the plain features do not need."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def to_itk(array: np.ndarray, spacing: Sequence[float]) -> Any:
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(array, isVector=False)
    image.SetSpacing([float(step) for step in reversed(spacing)])
    return image


def run_filter(name: str, image: Any, **options: Any) -> np.ndarray:
    """Run one of SimpleITK's filters on one thread, since the cores are shared out among images."""
    import SimpleITK as sitk

    step = getattr(sitk, f"{name}ImageFilter")()
    for option, value in (options | {"NumberOfThreads": 1, "NumberOfWorkUnits": 1}).items():
        getattr(step, f"Set{option}")(value)
    return sitk.GetArrayFromImage(step.Execute(image))
