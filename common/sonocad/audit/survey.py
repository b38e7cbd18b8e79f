"""One look at each image, for all that the audit needs of its pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sonocad.audit.marks import Mark, name_marks
from sonocad.audit.signatures import Signature, make_signature
from sonocad.cohort import Case
from sonocad.errors import ImageError
from sonocad.images import load_image
from sonocad.parallel import each
from sonocad.progress import Progress, silent
from sonocad.screen.marks import find_marks
from sonocad.screen.scan_area import scan_box

_LONGEST = 2048  # pixels; scanners' screens are smaller, so a larger image is an enlargement


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What one image shows. One that cannot be opened has no `shape`, and a blank one no `signature`."""

    shape: tuple[int, int] | None = None
    signature: Signature | None = None
    marks: frozenset[Mark] = frozenset()

    @property
    def blank(self) -> bool:
        return self.shape is not None and self.signature is None


def survey_image(image: np.ndarray) -> Survey:
    """Look at a uint8 (channel, row, column) image."""
    shape = image.shape[1], image.shape[2]
    if all(np.ptp(plane) <= 3 for plane in image):
        return Survey(shape=shape)
    factor = math.ceil(max(shape) / _LONGEST)
    if factor > 1:
        image = np.stack([np.asarray(Image.fromarray(plane).reduce(factor)) for plane in image])
    box, ink = scan_box(image), find_marks(image)
    signature = make_signature(image, box, ink)
    return Survey(shape=shape, signature=signature, marks=name_marks(image, box, ink, layered=signature.layered))


def survey_cases(cases: Sequence[Case], *, progress: Progress = silent) -> list[Survey]:
    """Look at inspected cases, on all cores."""
    surveys = []
    for survey in each(_survey_case, cases):
        surveys.append(survey)
        progress(len(surveys) / len(cases), "auditing the images")
    return surveys


def by_digest(cases: Sequence[Case], surveys: Sequence[Survey]) -> dict[str, Signature]:
    return {case.pixel_digest: own.signature for case, own in zip(cases, surveys, strict=True) if own.signature}


def _survey_case(case: Case) -> Survey:
    if not case.pixel_digest:
        return Survey()
    try:
        return survey_image(load_image(case.image, case.frame).display())
    except ImageError as error:  # it has changed since it was inspected
        case.fault = case.fault or str(error)
        return Survey()
