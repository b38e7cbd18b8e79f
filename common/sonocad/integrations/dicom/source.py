"""The DICOM instances that a prediction was made from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from highdicom import PatientSexValues
from pydicom import Dataset, uid
from pydicom.valuerep import DA, TM

from sonocad.images import Header, dicom, read_header
from sonocad.images.dicom_tags import frame_count, frame_tags, pixel_spacing, position
from sonocad.images.faults import Unusable

_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")
_ALWAYS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("PatientName", "PatientID", "ReferringPhysicianName", "StudyID", "AccessionNumber"), str),
    # Before DICOM 3, dates had dots and times had colons.
    **dict.fromkeys(("PatientBirthDate", "StudyDate"), lambda text: DA(text.replace(".", ""))),
    "StudyTime": lambda text: TM(text.replace(":", "")),
    "PatientSex": lambda text: PatientSexValues(text.upper()).value,
}
"""Type 2 attributes, and how each is read. Real files lack or misspell them, and they are then written empty."""
_IF_GIVEN = ("IssuerOfPatientID", "StudyDescription", "PatientOrientation", "LossyImageCompression")


@dataclass(frozen=True, eq=False)
class Frame:
    tags: Dataset
    index: int
    """Within its file."""

    @property
    def reference(self) -> tuple[str, str, list[int] | None]:
        """SOP class, SOP instance, and in a multi-frame image the frame's number, which counts from 1."""
        numbered = frame_count(self.tags) > 1
        return self.tags.SOPClassUID, self.tags.SOPInstanceUID, [self.index + 1] if numbered else None

    @property
    def position(self) -> list[float] | None:
        return position(self.tags, self.index)


@dataclass(frozen=True)
class Source:
    header: Header
    frames: list[Frame]
    """In the loader's order, which for a series is not that of the files."""
    template: Dataset
    """A well-formed single image with the source's patient, study and geometry, for highdicom to copy from.

    Its SOP class is not the source's, since highdicom knows no retired ones.
    """

    @property
    def placed(self) -> bool:
        """Whether the frames have a place in the patient, which those of ultrasound lack."""
        return "FrameOfReferenceUID" in self.template


def instances(frames: Sequence[Frame]) -> list[Dataset]:
    """A sequence's items that refer to each of the frames' files once."""
    items = {}
    for frame in frames:
        item = items[frame.tags.SOPInstanceUID] = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID, _ = frame.reference
    return list(items.values())


def read_source(path: Path) -> Source:
    header, frames = read_header(path), [Frame(*pair) for pair in dicom.frame_sources(path)]
    for name in _UIDS:
        if not all(frame.tags.get(name) for frame in frames):
            raise Unusable(f"has no {name} for DICOM output to refer to; export it again with its UIDs")
    if len({(frame.tags.SOPInstanceUID, frame.index) for frame in frames}) < len(frames):
        raise Unusable("has slices that share one SOPInstanceUID, so DICOM output cannot refer to them; mend the UIDs")
    return Source(header, frames, _template(frames, header))


def _template(frames: list[Frame], header: Header) -> Dataset:
    tags, template = frames[0].tags, Dataset()
    for name in filter(tags.get, (*_UIDS, *_IF_GIVEN)):
        setattr(template, name, tags.get(name))
    for name, parse in _ALWAYS.items():
        setattr(template, name, "")
        with suppress(ValueError):
            setattr(template, name, str(parse(str(tags.get(name) or "")) or ""))
    template.SOPClassUID, template.Modality = uid.SecondaryCaptureImageStorage, "OT"
    template.Rows, template.Columns = header.shape
    # Spacing goes only with an orientation: GDCM fails on a segmentation that has the one without the other.
    axes = frame_tags(tags, 0, "PlaneOrientationSequence").get("ImageOrientationPatient")
    if tags.get("FrameOfReferenceUID") and axes and pixel_spacing(tags) and all(frame.position for frame in frames):
        template.FrameOfReferenceUID, template.PixelSpacing = tags.FrameOfReferenceUID, pixel_spacing(tags)
        template.ImageOrientationPatient, template.ImagePositionPatient = axes, frames[0].position
        step = header.spacing[0] if header.kind == "volume" and header.spacing else None
        thickness = frame_tags(tags, 0, "PixelMeasuresSequence").get("SliceThickness")
        template.SliceThickness = thickness or step or 1
        template.SpacingBetweenSlices = step or template.SliceThickness
    return template
