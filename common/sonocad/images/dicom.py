"""A DICOM file, or a folder that holds one MR or CT series."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sonocad.images import dicom_tags, regions
from sonocad.images.dicom_slices import stack_slices
from sonocad.images.faults import Unusable, reading
from sonocad.images.formats import format_of, visible_entries
from sonocad.images.grid import grid_header, valid_spacing
from sonocad.images.header import Header
from sonocad.images.intensity import value_range
from sonocad.images.scan import Decoded

if TYPE_CHECKING:
    from pydicom import Dataset


def read_header(path: Path) -> Header:
    return _layout(list(_open(path).values()))[0]


def decode(path: Path) -> Decoded:
    from sonocad.images.dicom_pixels import read_pixels  # imports pydicom

    files = _open(path)
    header, order, affine = _layout(list(files.values()))
    parts = []
    for file, tags in files.items():
        with reading(file):
            parts.append(read_pixels(file, tags))
    pixels = (np.concatenate(parts) if len(parts) > 1 else parts[0])[order]
    space = tags.PhotometricInterpretation
    bits = 8 if space == "PALETTE COLOR" else tags.BitsStored
    black, white = value_range(pixels, fitted=dicom_tags.is_tomographic(tags), bits=bits)
    if space == "MONOCHROME1":
        pixels = np.subtract(black + white, pixels, dtype=np.float32)
    return Decoded(header, pixels, (black, white), affine, lossy=tags.get("LossyImageCompression") == "01")


def frame_sources(path: Path) -> list[tuple["Dataset", int]]:
    """For each frame in the order of `decode`, the tags of its file and its index there."""
    datasets = list(_open(path).values())
    frames = [(tags, index) for tags in datasets for index in range(dicom_tags.frame_count(tags))]
    return [frames[index] for index in np.arange(len(frames))[_layout(datasets)[1]]]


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
    if len({tags.get("SeriesInstanceUID") for tags in slices.values()}) != 1:
        raise Unusable("is a folder but not one MR or CT series; name a file, or give each series a folder")
    return slices


def _layout(datasets: list["Dataset"]) -> tuple[Header, np.ndarray | slice, np.ndarray | None]:
    """The header, the order of the frames, and the affine if they form a volume."""
    tags = datasets[0]
    shape, frames = (int(tags.Rows), int(tags.Columns)), sum(map(dicom_tags.frame_count, datasets))
    patient = dicom_tags.patient_id(tags)
    Header(shape, frames).check_size(tags.get("SamplesPerPixel", 1) * tags.get("BitsAllocated", 8) / 8)
    if frames > 1 and dicom_tags.is_tomographic(tags) and dicom_tags.position(tags, 0) is not None:
        order, affine = stack_slices(datasets)
        return grid_header((*shape[::-1], frames), affine, patient_id=patient), order, affine
    spacing = box = None
    if planar := regions.planar_regions(tags):
        if regions.describe_frame(planar, shape):
            spacing, box = regions.region_spacing(planar), regions.tissue_box(planar, shape)
    elif np.shape(declared := dicom_tags.pixel_spacing(tags)) == (2,):
        spacing = valid_spacing(*map(float, declared))
    return Header(shape, frames, "cine" if frames > 1 else "still", spacing, patient, box), slice(None), None
