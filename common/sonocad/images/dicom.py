"""A DICOM file, or a folder that holds one MR or CT series."""

import functools
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonocad.images import dicom_tags, regions, video
from sonocad.images.cache import cached_by_file
from sonocad.images.dicom_slices import localizers, place, slice_affine, stack_slices
from sonocad.images.faults import Unusable, reading
from sonocad.images.formats import format_of, visible_entries
from sonocad.images.grid import grid_header, valid_spacing
from sonocad.images.header import Header
from sonocad.images.intensity import value_range
from sonocad.images.scan import Decoded

if TYPE_CHECKING:
    from pydicom import Dataset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layout:
    files: dict[Path, "Dataset"]
    header: Header
    affine: np.ndarray | None = None
    order: np.ndarray | None = None
    """Of the files' frames, if they form a volume."""


def read_header(path: Path) -> Header:
    return _layout(path).header


def decode(path: Path) -> Decoded:
    from sonocad.images.dicom_codecs import video_stream  # these import pydicom
    from sonocad.images.dicom_pixels import read_pixels

    layout = _layout(path)
    first = next(iter(layout.files.values()))
    if dicom_tags.is_video(first):
        frames = video.read_frames(video_stream(dicom_tags.read_dataset(path, pixels=True)), layout.header)
        return Decoded(layout.header, frames, (0.0, 255.0), lossy=True)
    arrays = []
    for file, tags in layout.files.items():
        with reading(file):
            arrays.append(read_pixels(file, tags))
    pixels = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    if layout.order is not None:
        pixels = pixels[layout.order]
    space = first.PhotometricInterpretation
    bits = 8 if space == "PALETTE COLOR" else first.get("BitsStored")
    black, white = value_range(pixels, bits=None if dicom_tags.is_tomographic(first) else bits)
    if space == "MONOCHROME1":
        pixels = np.subtract(black + white, pixels, dtype=np.float32)
    lossy = first.get("LossyImageCompression") == "01"
    return Decoded(layout.header, pixels, (black, white), layout.affine, lossy=lossy)


def frame_sources(path: Path) -> list[tuple["Dataset", int]]:
    """For each frame in the order of `decode`, the tags of its file and its index there."""
    layout = _layout(path)
    per_file = layout.header.frames // len(layout.files)
    frames = [(tags, index) for tags in layout.files.values() for index in range(per_file)]
    return frames if layout.order is None else [frames[index] for index in layout.order]


def _open(path: Path) -> dict[Path, "Dataset"]:
    if not path.is_dir():
        tags = dicom_tags.read_dataset(path)
        if not dicom_tags.is_image(tags):
            raise Unusable("is a DICOM object without pixels, such as a report; name an image instead")
        return {path: tags}
    slices = {}
    for file in visible_entries(path):
        with reading(file):
            if file.is_file() and format_of(file) == "dicom":
                tags = dicom_tags.read_dataset(file)
                if dicom_tags.is_image(tags) and "Rows" not in tags:
                    raise EOFError  # left out, a slice at either end would go unnoticed
                if dicom_tags.is_slice(tags):
                    slices[file] = tags
    for file in localizers(slices):
        _warn_once(f"{file} is a localizer, and is left out of its series.")
        del slices[file]
    if len({tags.get("SeriesInstanceUID") for tags in slices.values()}) != 1:
        raise Unusable("is a folder but not one MR or CT series; name a file, or give each series a folder")
    return slices


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def _layout(path: Path) -> _Layout:
    files = _open(path)
    datasets = list(files.values())
    tags = datasets[0]
    rows, columns, frames = int(tags.Rows), int(tags.Columns), sum(map(dicom_tags.frame_count, datasets))
    Header((rows, columns), frames).check_size(tags.get("SamplesPerPixel", 1) * tags.get("BitsAllocated", 8) / 8)
    if dicom_tags.is_video(tags):
        stream = _video_header(path)
        if stream.shape != (rows, columns):
            raise Unusable("holds a picture of another size than it declares; export it again")
        return _Layout(files, _with_tags(stream, tags))
    if frames > 1 and _is_volume(tags):
        order, affine = stack_slices(datasets)
        header = grid_header((columns, rows, frames), affine, patient_id=dicom_tags.patient_id(tags))
        return _Layout(files, header, affine, order)
    header = _with_tags(Header((rows, columns), frames, "cine" if frames > 1 else "still"), tags)
    return _Layout(files, header, slice_affine(tags) if frames == 1 else None)


def _is_volume(tags: "Dataset") -> bool:
    """Whether several frames are slices. Ultrasound frames that all have one position are a cine."""
    if dicom_tags.is_tomographic(tags):
        return dicom_tags.position(tags, 0) is not None
    places = (place(tags, frame) for frame in range(dicom_tags.frame_count(tags)))
    return len({tuple(where[0]) for where in places if where}) > 1


@cached_by_file(entries=1024)
def _video_header(path: Path) -> Header:
    from sonocad.images.dicom_codecs import video_stream

    return video.describe(video_stream(dicom_tags.read_dataset(path, pixels=True)))


def _with_tags(header: Header, tags: "Dataset") -> Header:
    """The header of a still or cine, with the patient, pixel size and tissue box that its tags declare."""
    spacing = box = None
    planar = regions.planar_regions(tags)
    if not planar:
        spacing = _positive_pair(dicom_tags.pixel_spacing(tags))
    elif regions.describe_frame(planar, header.shape):
        spacing, box = regions.region_spacing(planar), regions.tissue_box(planar, header.shape)
    height, width = _positive_pair(tags.get("PixelAspectRatio")) or (header.aspect, 1.0)
    aspect = 1.0 if spacing else height / width
    return replace(header, spacing=spacing, patient_id=dicom_tags.patient_id(tags), region=box, aspect=aspect)


def _positive_pair(values: Any) -> tuple[float, ...] | None:
    return valid_spacing(*map(float, values)) if np.shape(values) == (2,) else None
