"""DICOM Segmentation objects, through highdicom."""

from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images import dicom, dicom_tags
from sonocad.images.faults import Unusable
from sonocad.images.formats import format_of
from sonocad.images.grid import affine_from_lps
from sonocad.images.header import Header
from sonocad.images.masks.choice import Choice, Segment, choose_segments
from sonocad.images.masks.placement import Patch, Target
from sonocad.images.masks.values import fill_or_refuse_outline

_Reference = tuple[str, int]  # a SOP Instance UID, and a frame of that instance


def is_segmentation(path: Path) -> bool:
    return path.is_file() and dicom_tags.read_dataset(path).get("Modality") == "SEG"


def read(path: Path, choice: Choice, target: Target) -> list[Patch]:
    """One patch for each frame of the chosen segments: by position if both have one, else by reference."""
    seg = _open(path)
    is_dicom = target.path is not None and (target.path.is_dir() or format_of(target.path) == "dicom")
    sources = dicom.frame_sources(target.path) if target.path and is_dicom else []
    frames = {(str(tags.SOPInstanceUID), index): frame for frame, (tags, index) in enumerate(sources)}
    references = [_reference(seg, index) for index in range(seg.number_of_frames)]
    listed = {str(tag.value) for tag in seg.iterall() if tag.keyword == "ReferencedSOPInstanceUID"}
    is_source = any(instance in listed for instance, _ in frames)
    by_position = target.affine is not None and dicom_tags.position(seg, 0) is not None
    same_space = by_position and (
        not sources or sources[0][0].get("FrameOfReferenceUID") == seg.get("FrameOfReferenceUID")
    )
    if sources and not (is_source or same_space):
        raise Unusable("was drawn on another scan, as its DICOM references show; check that the two belong together")
    if not by_position and not (sources and all(references)) and (len(set(references)) > 1 or (target.frames or 1) > 1):
        raise Unusable("does not say on which frames of this image it lies; give the DICOM scan that it was drawn on")

    patches = []
    for index, region in _regions(seg, choice).items():
        reference = references[index]
        if by_position:
            patches.append(Patch(region, _affine(seg, index, target), sparse=True))
        elif not sources or reference is None:
            patches.append(Patch(region, frame=0, sparse=True))
        elif reference in frames:
            patches.append(Patch(region, frame=frames[reference], sparse=True))
    if by_position and is_source and target.frames == 1:  # one slice of its series, perhaps an empty one
        patches.append(Patch(np.zeros((1, *target.shape), bool), frame=0, sparse=True))
    return patches


def _open(path: Path) -> Any:
    tags = dicom_tags.read_dataset(path)
    Header((int(tags.Rows), int(tags.Columns)), dicom_tags.frame_count(tags)).check_size()
    try:
        import highdicom
    except ImportError:  # it needs pydicom 3, which MONAI Label's environment cannot have
        raise Unusable("is a DICOM SEG, which needs highdicom; install that, or export the mask as NRRD") from None
    return highdicom.seg.segread(path)


def _regions(seg: Any, choice: Choice) -> dict[int, np.ndarray]:
    """The chosen segments' (1, row, column) pixels, for each frame that has any."""
    pixels = seg.pixel_array.reshape(-1, 1, seg.Rows, seg.Columns)
    labelled = {}
    for index, plane in enumerate(pixels):
        if seg.SegmentationType != "LABELMAP":
            number = dicom_tags.frame_tags(seg, index, "SegmentIdentificationSequence").ReferencedSegmentNumber
            plane = (plane > seg.get("MaximumFractionalValue", 1) / 2) * np.min_scalar_type(number).type(number)
        if plane.any():
            labelled[index] = plane
    names = {int(item.SegmentNumber): item.get("SegmentLabel") for item in seg.SegmentSequence}
    drawn = sorted({int(number) for plane in labelled.values() for number in np.unique(plane)} - {0})
    chosen = [segment.number or 0 for segment in choose_segments((Segment(n, names.get(n)) for n in drawn), choice)]
    regions = {index: np.isin(plane, chosen) for index, plane in labelled.items()}
    regions = {index: region for index, region in regions.items() if region.any()}
    if not regions:
        return {}
    stack = fill_or_refuse_outline(np.concatenate(list(regions.values())), choice)
    return dict(zip(regions, stack[:, None], strict=True))


def _reference(seg: Any, index: int) -> _Reference | None:
    sources = dicom_tags.frame_tags(seg, index, "DerivationImageSequence").get("SourceImageSequence")
    if not sources or len(sources) > 1:
        return None
    return str(sources[0].ReferencedSOPInstanceUID), int(sources[0].get("ReferencedFrameNumber") or 1) - 1


def _affine(seg: Any, index: int, target: Target) -> np.ndarray:
    from highdicom.spatial import create_affine_matrix_from_attributes

    assert target.affine is not None
    measures = dicom_tags.frame_tags(seg, index, "PixelMeasuresSequence")
    image_step = np.linalg.norm(np.reshape(target.affine, (4, 4))[:3, 2])
    matrix = create_affine_matrix_from_attributes(
        dicom_tags.frame_tags(seg, index, "PlanePositionSequence").ImagePositionPatient,
        dicom_tags.frame_tags(seg, index, "PlaneOrientationSequence").ImageOrientationPatient,
        measures.PixelSpacing,
        abs(float(measures.get("SpacingBetweenSlices") or image_step)),
    )
    return affine_from_lps(matrix[:3, :3], matrix[:3, 3])
