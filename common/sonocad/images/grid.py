"""Where voxels lie in the patient. Affines are NIfTI's: (column, row, slice) to RAS millimetres."""

import numpy as np

from sonocad.images.header import Header


def affine_from_lps(steps: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """From DICOM's and ITK's coordinates; the columns of `steps` lead to the next column, row and slice."""
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps, origin
    return np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine


def grid_header(size: tuple[int, int, int], affine: np.ndarray, *, patient_id: str | None = None) -> Header:
    """The header of a grid whose `size` is (columns, rows, slices)."""
    columns, rows, slices = size
    steps = np.linalg.norm(affine[:3, : 3 if slices > 1 else 2], axis=0)
    if slices > 1:  # along the normal, which is less than the step where the gantry was tilted
        steps[2] = abs(np.linalg.det(affine[:3, :3])) / np.linalg.norm(np.cross(*affine[:3, :2].T))
    return Header(
        (rows, columns),
        slices,
        "volume" if slices > 1 else "still",
        spacing=valid_spacing(*steps[::-1]),
        patient_id=patient_id,
    )


def valid_spacing(*steps: float) -> tuple[float, ...] | None:
    """The steps to seven digits, which is all that NIfTI keeps, or None unless all are positive."""
    return tuple(float(f"{step:.7g}") for step in steps) if all(0 < s < np.inf for s in steps) else None
