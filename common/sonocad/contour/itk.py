"""ITK's geodesic active contour, through SimpleITK."""

import numpy as np


def evolve(phi: np.ndarray, stopping: np.ndarray, *, pressure: float, iterations: int) -> np.ndarray:
    """As `level_set.evolve`, with the same resting contours. ITK chooses its own time step, and keeps `phi` a
    distance by rebuilding a narrow band."""
    import SimpleITK as sitk

    contour = sitk.GeodesicActiveContourLevelSetImageFilter()
    contour.SetCurvatureScaling(1.0)
    contour.SetAdvectionScaling(1.0)
    contour.SetPropagationScaling(pressure)
    contour.SetNumberOfIterations(iterations)
    contour.SetMaximumRMSError(0.0)
    contour.SetNumberOfThreads(1)  # callers put one case on each core
    images = (sitk.GetImageFromArray(array.astype(np.float32)) for array in (phi, stopping))
    return sitk.GetArrayFromImage(contour.Execute(*images)).astype(float)
