"""Stacking MR and CT slices by their place in the patient."""

from typing import TYPE_CHECKING

import numpy as np

from sonocad.images.dicom_tags import frame_count, frame_tags, pixel_spacing, position
from sonocad.images.faults import Unusable
from sonocad.images.grid import affine_from_lps

if TYPE_CHECKING:
    from pydicom import Dataset

_REMEDY = "export one whole stack, or name a single slice's file"


def stack_slices(datasets: list["Dataset"]) -> tuple[np.ndarray, np.ndarray]:
    """The order of all the datasets' frames along their normal, and the affine of that stack."""
    slices = [(dataset, frame) for dataset in datasets for frame in range(frame_count(dataset))]
    axes = np.array([frame_tags(*s, "PlaneOrientationSequence").ImageOrientationPatient for s in slices], float)
    if len({(d.Rows, d.Columns) for d in datasets}) > 1 or not np.allclose(axes, axes[0], atol=0.01):
        raise Unusable(f"has slices of different sizes or directions; {_REMEDY}")
    across, down = axes[0, :3], axes[0, 3:]
    normal = np.cross(across, down)
    positions = np.array([position(*s) for s in slices], float)
    order = np.argsort(positions @ normal)
    positions = positions[order]
    gaps = np.diff(positions @ normal)
    if gaps.min() < 1e-3:
        raise Unusable(f"has several slices at one position, such as echoes or phases; {_REMEDY}")
    if gaps.max() > 1.5 * gaps.min():
        raise Unusable(f"has missing slices, with gaps of {gaps.min():.3g} to {gaps.max():.3g} mm; {_REMEDY}")
    row_step, column_step = map(float, pixel_spacing(datasets[0]))
    steps = [across * column_step, down * row_step, (positions[-1] - positions[0]) / len(gaps)]
    return order, affine_from_lps(np.column_stack(steps), positions[0])
