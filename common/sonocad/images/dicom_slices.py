"""Where DICOM frames lie in the patient, and stacking them into a volume."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonocad.images.dicom_tags import frame_count, frame_tags, is_localizer, pixel_spacing, position
from sonocad.images.faults import Unusable
from sonocad.images.grid import affine_from_lps

if TYPE_CHECKING:
    from pydicom import Dataset

_REMEDY = "export one whole stack, or name a single slice's file"
_MOST_SHIFT = 0.05
"""How far a slice may lie from its place on an even grid, as a share of the gap. Files round their positions."""


def place(dataset: "Dataset", frame: int) -> tuple[Any, Any] | None:
    """A frame's position and axes. An ultrasound volume may give them only in its own frame of reference."""
    origin = position(dataset, frame)
    axes = frame_tags(dataset, frame, "PlaneOrientationSequence").get("ImageOrientationPatient")
    if not (origin and axes):
        origin = frame_tags(dataset, frame, "PlanePositionVolumeSequence").get("ImagePositionVolume")
        axes = frame_tags(dataset, frame, "PlaneOrientationVolumeSequence").get("ImageOrientationVolume")
    return (origin, axes) if np.shape(origin) == (3,) and np.shape(axes) == (6,) else None


def localizers(slices: dict[Path, "Dataset"]) -> list[Path]:
    """The files among a folder's slices that only show where the others lie.

    They say so in their ImageType, or are a single picture across three or more parallel slices of its series.
    """
    marked = [file for file, tags in slices.items() if is_localizer(tags)]
    if len(marked) == len(slices):
        return []
    rest = {file: tags for file, tags in slices.items() if file not in marked}
    if marked or len(rest) < 4 or len({tags.get("SeriesInstanceUID") for tags in rest.values()}) > 1:
        return marked
    planes = {file: tuple(np.round(tags.get("ImageOrientationPatient") or ())) for file, tags in rest.items()}
    counts = Counter(planes.values())
    return [file for file, plane in planes.items() if counts[plane] == 1] if len(counts) == 2 else []


def slice_affine(dataset: "Dataset") -> np.ndarray | None:
    """The affine of a file's one frame, which is as deep as the slice is thick. None if it has no position."""
    where = place(dataset, 0)
    if where is None or np.shape(pixel_spacing(dataset)) != (2,):
        return None
    origin, axes = np.array(where[0], float), np.array(where[1], float)
    thickness = frame_tags(dataset, 0, "PixelMeasuresSequence").get("SliceThickness") or 1
    affine = _affine(dataset, origin, axes, np.cross(axes[:3], axes[3:]) * float(thickness))
    return affine if abs(np.linalg.det(affine)) > 0 else None  # anonymisers write zeros


def stack_slices(datasets: list["Dataset"]) -> tuple[np.ndarray, np.ndarray]:
    """The order of all the datasets' frames along their normal, and the affine of that stack."""
    places = [place(dataset, frame) for dataset in datasets for frame in range(frame_count(dataset))]
    if not all(places) or not all(map(pixel_spacing, datasets)):
        raise Unusable(f"has slices without a position, orientation or pixel spacing; {_REMEDY}")
    positions, axes = (np.array(column, float) for column in zip(*places, strict=True))
    grids = np.array([(dataset.Rows, dataset.Columns, *pixel_spacing(dataset)) for dataset in datasets], float)
    if not np.allclose(grids, grids[0], rtol=1e-4) or not np.allclose(axes, axes[0], atol=0.01):
        raise Unusable(f"has slices of different sizes or directions; {_REMEDY}")
    normal = np.cross(axes[0, :3], axes[0, 3:])
    order = np.argsort(positions @ normal)
    positions = positions[order]
    gaps = np.diff(positions @ normal)
    if gaps.min() < 1e-3:
        raise Unusable(f"has several slices at one position, such as echoes or phases; {_REMEDY}")
    shifts = positions - np.linspace(positions[0], positions[-1], len(positions))
    if np.abs(shifts @ normal).max() > _MOST_SHIFT * gaps.mean():
        raise Unusable(f"has uneven or missing slices, with gaps of {gaps.min():.3g} to {gaps.max():.3g} mm; {_REMEDY}")
    if np.linalg.norm(shifts, axis=1).max() > max(_MOST_SHIFT * gaps.mean(), grids[0, 2:].min() / 2):
        raise Unusable(f"has slices that are shifted sideways against each other; {_REMEDY}")
    return order, _affine(datasets[0], positions[0], axes[0], (positions[-1] - positions[0]) / len(gaps))


def _affine(dataset: "Dataset", origin: np.ndarray, axes: np.ndarray, slice_step: np.ndarray) -> np.ndarray:
    row_step, column_step = map(float, pixel_spacing(dataset))
    return affine_from_lps(np.column_stack([axes[:3] * column_step, axes[3:] * row_step, slice_step]), origin)
