"""The pixel size and tissue box that an ultrasound scanner declares (DICOM PS3.3 C.8.5.5)."""

from typing import TYPE_CHECKING

import numpy as np

from sonocad.images.grid import valid_spacing

if TYPE_CHECKING:
    from pydicom import Dataset

_TWO_DIMENSIONAL, _TISSUE, _CENTIMETRES = 1, 1, 3
_CORNERS = ("RegionLocationMinX0", "RegionLocationMinY0", "RegionLocationMaxX1", "RegionLocationMaxY1")
_SLACK = 1.02


def planar_regions(dataset: "Dataset") -> list["Dataset"]:
    """The regions that show anatomy, as opposed to Doppler spectra, M-mode and traces."""
    return [
        region
        for region in dataset.get("SequenceOfUltrasoundRegions") or []
        if region.get("RegionSpatialFormat") == _TWO_DIMENSIONAL
        and all(region.get(corner) is not None for corner in _CORNERS)
    ]


def describe_frame(regions: list["Dataset"], shape: tuple[int, int]) -> bool:
    """False where the frame was shrunk on export and its regions were left as they were."""
    ends = np.max([(region.RegionLocationMaxY1, region.RegionLocationMaxX1) for region in regions], axis=0)
    # A box that still ends on one edge of the frame shows that the other was cut off, not scaled.
    return bool((ends <= np.multiply(shape, _SLACK)).all() or np.isin(shape - ends, (0, 1)).any())


def region_spacing(regions: list["Dataset"]) -> tuple[float, ...] | None:
    """Millimetres between rows and between columns, if the regions agree on them."""
    steps = [
        [10 * abs(region.get(delta) or 0.0) for delta in ("PhysicalDeltaY", "PhysicalDeltaX")]
        for region in regions
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    return valid_spacing(*steps[0]) if steps and np.allclose(steps, steps[0], rtol=0.01) else None


def tissue_box(regions: list["Dataset"], shape: tuple[int, int]) -> tuple[int, int, int, int] | None:
    boxes = [[region.get(c) for c in _CORNERS] for region in regions if region.get("RegionDataType") == _TISSUE]
    if not boxes:
        return None
    x0, y0 = np.min(boxes, axis=0)[:2].tolist()
    x1, y1 = np.minimum(np.max(boxes, axis=0)[2:] + 1, shape[::-1]).tolist()  # DICOM includes the end
    return (x0, y0, x1, y1) if 0 <= x0 < x1 - 1 and 0 <= y0 < y1 - 1 else None
