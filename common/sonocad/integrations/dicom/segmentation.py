"""A binary DICOM Segmentation with one segment for the target, or for each structure."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag

from sonocad import __version__
from sonocad.integrations.dicom.maker import Maker, long_string
from sonocad.integrations.dicom.source import Frame, Source, instances


def segmentation(
    source: Source,
    frames: Sequence[Frame],
    masks: Iterable[np.ndarray],
    *,
    maker: Maker,
    guided: bool,
    structures: Sequence[str] = (),
) -> Dataset:
    """Encode masks as a Segmentation. Empty frames are kept, so "nothing found" differs from "not looked at".

    highdicom refuses several frames that have no place in the patient, which is every ultrasound cine. So it makes
    the object for one frame, and that frame's description is repeated for each mask.

    Args:
        frames: the source's frames that the masks lie on.
        masks: (row, column), for each frame in turn one for each structure.
        guided: whether the model was given a region.
    """
    segments = [_segment(number, name, maker, guided) for number, name in enumerate(structures or [""], 1)]
    # With a pixel of each segment, the object gets a frame description for each.
    example = np.ones(source.header.shape, np.uint8)
    example.flat[: len(segments)] = range(1, len(segments) + 1)
    seg: Dataset = hd.seg.Segmentation(
        [source.template],
        example,
        "BINARY",
        segments,
        content_label="RESEARCH_ONLY",
        content_description=maker.label,
        **maker.new_series("outline", 9001),
    )
    if not source.placed:
        seg.PatientOrientation = source.template.get("PatientOrientation")
    if source.header.kind == "cine" and not source.placed:
        time = deepcopy(seg.DimensionIndexSequence[0])
        time.DimensionIndexPointer = Tag("TemporalPositionIndex")
        time.FunctionalGroupPointer, time.DimensionDescriptionLabel = Tag("FrameContentSequence"), "Frame"
        seg.DimensionIndexSequence = [*seg.DimensionIndexSequence, time]
    seg.PerFrameFunctionalGroupsSequence = [
        _frame_group(seg, frame, count, segment.segment_number)
        for count, frame in enumerate(frames, 1)
        for segment in segments
    ]
    seg.SourceImageSequence = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = instances(frames)
    seg.ImageComments = maker.notice
    seg.NumberOfFrames, seg.PixelData = len(frames) * len(segments), b"".join(_packed(masks))
    return seg


def _segment(number: int, name: str, maker: Maker, guided: bool) -> hd.seg.SegmentDescription:
    segment = hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=long_string(name) if name else maker.label,
        # A model does not know whether its masks are of a gland or a lesion.
        segmented_property_category=codes.SCT.Tissue,
        segmented_property_type=codes.SCT.Tissue,
        algorithm_type="SEMIAUTOMATIC" if guided else "AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            maker.name, codes.DCM.ArtificialIntelligence, __version__
        ),
        tracking_id=long_string(name) if name else "Outline",
        tracking_uid=hd.UID(),
    )
    segment.SegmentDescription = maker.label
    return segment


def _frame_group(seg: Dataset, frame: Frame, count: int, segment: int) -> Dataset:
    group = deepcopy(seg.PerFrameFunctionalGroupsSequence[segment - 1])
    image, content = group.DerivationImageSequence[0].SourceImageSequence[0], group.FrameContentSequence[0]
    image.ReferencedSOPClassUID, image.ReferencedSOPInstanceUID, number = frame.reference
    if number:
        image.ReferencedFrameNumber = number
    content.DimensionIndexValues = [segment, count][: len(seg.DimensionIndexSequence)]
    if "PlanePositionSequence" in group:
        group.PlanePositionSequence[0].ImagePositionPatient = frame.position
    elif len(seg.DimensionIndexSequence) > 1:
        content.TemporalPositionIndex = count
    return group


def _packed(masks: Iterable[np.ndarray]) -> Iterator[bytes]:
    """Pack masks at one bit for each pixel. A frame starts right where the last one ended, even within a byte."""
    bits = np.zeros(0, bool)
    for mask in masks:
        bits = np.concatenate([bits, mask.ravel()])
        whole, bits = np.split(bits, [len(bits) // 16 * 16])
        yield np.packbits(whole, bitorder="little").tobytes()
    # DICOM's values have an even length.
    yield np.packbits(np.pad(bits, (0, -len(bits) % 16)), bitorder="little").tobytes()
