"""Where voxels lie in the patient. Affines are NIfTI's: (column, row, slice) to RAS millimetres."""

from itertools import product

import numpy as np

from sonocad.images.faults import Unusable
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


def align(mask: np.ndarray, affine: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Flip and swap the axes of a (slice, row, column) mask to those of the image with affine `target`."""
    from nibabel import orientations

    if np.allclose(np.abs(affine), np.eye(4)):  # saved from a bare array, so in the image's own order
        return mask
    to_image = np.linalg.solve(target, affine)
    turns = orientations.io_orientation(to_image)
    residual = to_image @ orientations.inv_ornt_aff(turns, mask.T.shape)
    turned = orientations.apply_orientation(mask.T, turns)
    corners = np.array(list(product(*((0, length - 1) for length in turned.shape), [1]))).T
    # A mask of one slice may lie at any depth.
    if np.abs(residual @ corners - corners)[: 2 if len(mask) == 1 else 3].max() > 0.5:
        raise Unusable("lies elsewhere in the patient than its image, or is cropped; export it on the image's grid")
    return turned.T
