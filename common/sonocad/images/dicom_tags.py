"""Opening a DICOM file, and the tags that say what it holds."""

import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from sonocad.images.faults import Unusable

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_INFLATED = 500_000_000
"""pydicom inflates such a file whole, even for its tags."""
_PIXEL_DATA = (0x7FE00008, 0x7FE00009, 0x7FE00010)


def has_dicom_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dataset(path: Path, *, pixels: bool = False) -> "Dataset":
    import pydicom

    def done(tag: int, *_: Any) -> bool:
        # A failed copy leaves zeros, which read as tag 0 over and over.
        return tag == 0 or tag > _PIXEL_DATA[-1] or (tag in _PIXEL_DATA and not pixels)

    with path.open("rb") as file:
        _check_start(file)
        file.seek(0)
        # Old archives write .dcm files without the preamble and file header, in DICOM's default encoding.
        dataset = pydicom.filereader.read_partial(file, done, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    if "SOPClassUID" not in dataset and "DirectoryRecordSequence" not in dataset and "Rows" not in dataset:
        raise pydicom.errors.InvalidDicomError
    return dataset


def _check_start(file: BinaryIO) -> None:
    """Refuse what would hold pydicom up: zeros in place of tags, or a deflated stream without bounds."""
    from pydicom import filereader, uid

    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        if not any(file.read(64)):
            raise EOFError
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (packed := file.read(16_384)):  # each gives at most 17 MB
        size += len(inflater.decompress(packed))
        if size > MAX_INFLATED:
            raise Unusable(f"is deflated and past the limit of {MAX_INFLATED:,} bytes unpacked; export it uncompressed")


def is_image(dataset: "Dataset") -> bool:
    """False for reports, directories and the like; true for an image even if it is cut short."""
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    return "BitsAllocated" in dataset or bool(kind and "Image Storage" in kind.name)


def is_tomographic(dataset: "Dataset") -> bool:
    return dataset.get("Modality") in ("MR", "CT")


def is_slice(dataset: "Dataset") -> bool:
    """Whether this is one MR or CT slice with a place in the patient, unlike a screenshot."""
    return is_tomographic(dataset) and frame_count(dataset) == 1 and position(dataset, 0) is not None


def is_localizer(dataset: "Dataset") -> bool:
    return "LOCALIZER" in (dataset.get("ImageType") or ())


def is_video(dataset: "Dataset") -> bool:
    """Whether the pixels are an MPEG-2, H.264 or HEVC stream."""
    return re.match(r"1\.2\.840\.10008\.1\.2\.4\.10[0-8]\b", dataset.file_meta.TransferSyntaxUID) is not None


def frame_count(dataset: "Dataset") -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def patient_id(dataset: "Dataset") -> str | None:
    return str(dataset.get("PatientID") or "").strip() or None


def position(dataset: "Dataset", frame: int) -> Any:
    return frame_tags(dataset, frame, "PlanePositionSequence").get("ImagePositionPatient")


def pixel_spacing(dataset: "Dataset") -> Any:
    return frame_tags(dataset, 0, "PixelMeasuresSequence").get("PixelSpacing")


def frame_tags(dataset: "Dataset", frame: int, group: str) -> "Dataset":
    """Where a frame's tags are: in an enhanced file the functional `group`, else the dataset itself."""
    for sequence, index in (
        ("PerFrameFunctionalGroupsSequence", frame),
        ("SharedFunctionalGroupsSequence", 0),
    ):
        groups = dataset.get(sequence)
        if groups and groups[index].get(group):
            return groups[index].get(group)[0]
    return dataset
