"""Opening every file once before any work starts, to find all faults and all copies."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sonocad.cohort.case import Box, Case, Cohort, number_cases
from sonocad.cohort.groups import linked_groups
from sonocad.cohort.identifiers import without_zeros
from sonocad.cohort.mask_files import has_few_values
from sonocad.cohort.tables.batch import cases_with_own_value
from sonocad.errors import ImageError
from sonocad.files import file_digest
from sonocad.images import Scan, load_image
from sonocad.images.faults import exclusive_reading
from sonocad.images.load import frame_index
from sonocad.images.masks import drawn_frame
from sonocad.parallel import each
from sonocad.progress import Progress, silent

MaskReader = Callable[[Case, Scan], np.ndarray]
# A table may have an identifier for each side, joint or visit of one person. More show an anonymiser's placeholder.
_MOST_ALIASES = 10


def bounding_box(mask: np.ndarray) -> Box | None:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if rows.size else None


def inspect_cohort(
    cohort: Cohort,
    *,
    read_mask: MaskReader,
    progress: Progress = silent,
    on_picture: Callable[[int, np.ndarray], None] | None = None,
) -> None:
    """Fill in each case's fault or digests, its patient where DICOM names one, and its group.

    Args:
        on_picture: Gets the index and the `Scan.display` of each case whose image opens. It runs on all cores.
    """

    def inspect(index: int) -> None:
        with exclusive_reading():  # or another thread's file would push this one out of the cache
            picture = _inspect_case(cohort.cases[index], read_mask)
        if on_picture and picture is not None:
            on_picture(index, picture)

    number_cases(cohort.cases)
    indices = range(len(cohort.cases))
    for done, _ in enumerate(each(inspect, indices) if on_picture else map(inspect, indices), 1):
        progress(done / len(indices), "checking the data")
    for case in cases_with_own_value(cohort):
        if case.masks and not (case.mask_box or case.fault):
            case.fault = (
                f"Its mask has no label {case.mask_value}, which `Label` asks for, as in PyRadiomics's table. If that "
                "column holds your classes, add --label Label."
            )
    cohort.problems += _absent_label(cohort.cases, read_mask)
    if any(case.patient for case in cohort.cases):
        for case in cohort.cases:
            if not (case.patient or case.fault):
                case.fault = "`patient` is empty, so this scan could be split from its patient's others. Fill it in."
    # An anonymiser often gives every file the same identifier, which then says nothing.
    elif len({case.header_patient for case in cohort.cases} - {None}) > 1:
        for case in cohort.cases:
            case.patient = case.header_patient
    _group(cohort.cases)


def header_patients(cases: Sequence[Case]) -> set[str]:
    """The PatientIDs that each stand for one person, whatever the table calls that person."""
    aliases = defaultdict(set)
    for case in cases:
        aliases[case.header_patient].add(without_zeros(case.patient or ""))
    everyone = set().union(*aliases.values())
    return {patient for patient, own in aliases.items() if patient and own < everyone and len(own) <= _MOST_ALIASES}


def region_from_mask(case: Case, read_mask: MaskReader) -> None:
    """For a model that takes a region: note the box of a mask, where that is all the row gives."""
    if case.has_mask and not (case.roi or case.box):
        _inspect_case(case, read_mask)


def _inspect_case(case: Case, read_mask: MaskReader) -> np.ndarray | None:
    """Fill in what the case's files say, and return its picture if that opens."""
    if not case.name:
        return None
    picture = None
    faults = [case.fault] if case.fault else []
    try:
        scan = load_image(case.image, case.frame)
        if scan.header.frames > 1 and case.frame is None:
            with suppress(ImageError):  # the mask's fault is reported below
                case.frame = drawn_frame(case.masks, case.image, value=case.mask_value)
            case.frame = frame_index(case.frame, scan.header.frames)
            scan = load_image(case.image, case.frame)
        case.header_patient = scan.header.patient_id
        if has_few_values(case.image, most=2):
            faults.append(f"{case.image} has only two values, so it is a mask and no scan. Name its scan in `image`.")
        case.simulated = scan.header.simulated
        picture = scan.display()
        case.pixel_digest = array_digest(picture)
        case.file_digest = file_digest(case.image)
        rows, columns = scan.header.shape
        faults += [
            f"`{column}` {' '.join(map(str, box))} reaches outside the image, which is {columns} wide and "
            f"{rows} high. Write x0 y0 x1 y1 in its pixels."
            for column, box in (("roi", case.roi), ("box", case.box))
            if box and (box[2] > columns or box[3] > rows)
        ]
        if case.has_mask:
            mask = read_mask(case, scan)
            case.mask_digest, case.mask_box = array_digest(mask), bounding_box(mask)
            case.drawn_structures = tuple(name for value, name in enumerate(case.structures, 1) if value in mask)
    except ImageError as error:
        faults.append(str(error))
    case.fault = " ".join(dict.fromkeys(faults)) or None
    return picture


def _absent_label(cases: Sequence[Case], read_mask: MaskReader) -> list[str]:
    """A problem if `mask_value` has emptied all masks."""
    emptied = [case for case in cases if case.masks and case.mask_value is not None and not case.fault]
    if any(case.mask_box for case in emptied):
        return []
    for case in emptied:
        whole = replace(case, mask_value=None)
        _inspect_case(whole, read_mask)
        if (whole.mask_box or whole.fault) and case.structures:
            return [
                f"No mask has any of the labels {', '.join(case.structures.values())}, which are the `structures` "
                f"given here or in training, but that at {case.where} has another. Name them with --structure."
            ]
        if whole.mask_box or whole.fault:
            return [
                f"No mask has the label {case.mask_value}, which is the `mask_value` given here or in training, but "
                f"that at {case.where} has another. Name the right one with --mask-value; 1 takes a binary mask."
            ]
    return []


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(str(array.shape).encode() + array.tobytes()).hexdigest()


def _group(cases: list[Case]) -> None:
    people = header_patients(cases)

    def keys(case: Case) -> list[tuple[str, str | None]]:
        known = {
            # 007 and 7 may be one patient, and if they are two, keeping them together does no harm.
            "patient": without_zeros(case.patient or ""),
            "header": case.header_patient if case.header_patient in people else None,
            "row": case.where,  # with --images, a row has several scans
            "file": case.file_digest,  # the frames of one cine
            "pixels": case.pixel_digest,  # copies that were saved again
        }
        return [item for item in known.items() if item[1]]

    for case, group in zip(cases, linked_groups(list(map(keys, cases))), strict=True):
        case.group = group
