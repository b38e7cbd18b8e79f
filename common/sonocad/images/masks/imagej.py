"""ImageJ's .roi files and RoiSet.zip, through roifile. As in ImageJ, a pixel is inside if its centre is."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images.faults import Unusable
from sonocad.images.masks.choice import Choice, Segment, choose_segments
from sonocad.images.masks.placement import Patch, Target

_MAX_BYTES = 100_000_000
_AUTOMATIC_NAME = re.compile(r"(\d{4,6}(-\d+){1,4})?")  # the ROI Manager names a selection by its place


def read(path: Path, choice: Choice, target: Target) -> list[Patch]:
    """A selection's label is the name that the user gave it, or its group."""
    rois = _open(path)
    areas = [(_segment(roi), roi) for roi in rois if _is_area(roi)]
    if rois and not areas:
        raise Unusable("has only lines, points or text, which enclose no area; draw a polygon or a freehand area")
    chosen = choose_segments((segment for segment, _ in areas), choice)
    taken = [roi for segment, roi in areas if segment in chosen]
    # ImageJ counts from 1, and 0 means every slice. A frame that was saved alone has lost its number.
    positions = [roi.position or max(roi.z_position, roi.t_position) for roi in taken]
    if target.frames in (None, 1) and len(set(positions)) == 1:
        positions = [0] * len(taken)
    sparse = len(set(positions)) > 1 and all(positions)
    return [
        Patch(_fill(roi, target.shape)[None], frame=position - 1 if position else None, sparse=sparse)
        for roi, position in zip(taken, positions, strict=True)
    ]


def _open(path: Path) -> list[Any]:
    from roifile import ImagejRoi

    size = path.stat().st_size
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            if not all(name.lower().endswith(".roi") for name in archive.namelist()):
                raise Unusable("is not a set of ImageJ selections; unpack it, and name the mask inside")
            size = sum(entry.file_size for entry in archive.infolist())
    if size > _MAX_BYTES:
        raise Unusable(f"is past the limit of {_MAX_BYTES:,} bytes unpacked; save fewer selections in one file")
    rois = ImagejRoi.fromfile(path)
    return rois if isinstance(rois, list) else [rois]


def _segment(roi: Any) -> Segment:
    return Segment(roi.group or None, None if _AUTOMATIC_NAME.fullmatch(roi.name) else roi.name)


def _is_area(roi: Any) -> bool:
    is_shape = roi.roitype.name in ("POLYGON", "RECT", "OVAL", "FREEHAND", "TRACED")
    return is_shape and roi.subtype.name not in ("TEXT", "IMAGE")


def _fill(roi: Any, shape: tuple[int, int]) -> np.ndarray:
    from roifile import ROI_OPTIONS
    from skimage.draw import polygon2mask

    if roi.options & ROI_OPTIONS.SPLINE_FIT:
        raise Unusable("is a spline, of which only the handles are saved; in ImageJ, use Create Mask and save that")
    region = np.zeros(shape, bool)
    if roi.roitype.name in ("RECT", "OVAL") and not roi.composite:
        # Both are a box with rounded corners. An oval is all corners.
        half = np.array([roi.bottom - roi.top, roi.right - roi.left]) / 2
        corner = half if roi.roitype.name == "OVAL" else np.minimum(half, max(roi.rounded_rect_arc_size / 2, 1e-3))
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        down = np.maximum(np.abs(rows + 0.5 - roi.top - half[0]) - (half[0] - corner[0]), 0) / corner[0]
        across = np.maximum(np.abs(columns + 0.5 - roi.left - half[1]) - (half[1] - corner[1]), 0) / corner[1]
        region = down**2 + across**2 <= 1
    else:
        for outline in roi.coordinates(multi=True):  # an outline inside another is a hole
            # A centre on the line counts on the right side of a shape only.
            region ^= polygon2mask(shape, np.asarray(outline, float)[:, ::-1] - (0.5, 0.5 - 1e-6))
    if not region.any():
        raise Unusable("has a selection that does not overlap its image; check that the two belong together")
    return region
