"""A case's reference mask, from its files or from the dots on its scan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonocad.cohort.case import DOTS, Case
from sonocad.errors import ImageError
from sonocad.images import Scan, load_mask
from sonocad.images.masks import covers_volume
from sonocad.images.masks.load import Value


def reference_volume(case: Case, scan: Scan) -> np.ndarray | None:
    """A case's annotation on all slices, or None if it covers only one."""
    if not covers_volume(case.masks, case.image, value=case.mask_value):
        return None
    return np.stack([reference_mask(replace(case, frame=frame), scan) for frame in range(scan.header.frames)])


def reference_mask(case: Case, scan: Scan) -> np.ndarray:
    """A case's annotation from its files or its dots: (row, column) of bool, or of each structure's number from 1."""
    return mask_from(case.mask_source, scan, case.image, case.frame, case.mask_value)


def mask_from(
    source: str | Sequence[str | Path], scan: Scan, image: Path, frame: int | None, value: Value
) -> np.ndarray:
    """The annotation that `source` gives: paths, or "dots"."""
    if source == DOTS and isinstance(value, Mapping):
        raise ImageError(f"The dots on {image} do not say which structure they outline. Give a mask file.")
    if source == DOTS:
        from sonocad.screen.dots import mask_from_dots

        return mask_from_dots(scan.display(), name=str(image))
    paths = [Path(source)] if isinstance(source, str) else [Path(path) for path in source]
    return load_mask(paths, scan.header.shape, frame, value=value, image=image)
