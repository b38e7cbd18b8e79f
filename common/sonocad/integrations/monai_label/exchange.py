"""The files that go to and come from a viewer.

A viewer's own reader may turn, invert or stack a scan differently from ours, and its masks would then miss. So it is
given each study as NRRD, as the model sees it, and each mask on that same grid.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk

from sonocad.cohort import Case
from sonocad.cohort.structures import numbered
from sonocad.errors import Refusal
from sonocad.images import itk_files, load_image, load_volume, read_header, write_mask
from sonocad.images.faults import reading
from sonocad.images.formats import format_of
from sonocad.images.grid import affine_from_lps
from sonocad.images.load import decode, decode_once, frame_index
from sonocad.images.masks import slicer
from sonocad.screen.reference import reference_mask, reference_volume

_VOLUME_FORMATS = (".nii.gz", ".nrrd")
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def is_whole(case: Case, *, volumes: bool) -> bool:
    """Whether the study is all slices of a volume, for a model that takes `volumes`."""
    return volumes and read_header(case.image).kind == "volume"


def mask_shape(case: Case, *, volumes: bool) -> tuple[int, ...]:
    header = read_header(case.image)
    return (header.frames, *header.shape) if is_whole(case, volumes=volumes) else header.shape


def in_volume(mask: np.ndarray, shape: tuple[int, ...], frame: int | None) -> np.ndarray:
    """Put one slice's mask into a volume of `shape` that is otherwise empty. Any other mask stays as it is."""
    if mask.ndim >= len(shape):
        return mask
    whole = np.zeros(shape, mask.dtype)
    whole[frame_index(frame, shape[0])] = mask
    return whole


def write_view(path: Path, case: Case, *, volumes: bool) -> None:
    """Write the study as NRRD, without any of its file's identifiers."""
    whole = is_whole(case, volumes=volumes)
    pixels = load_volume(case.image).pixels if whole else load_image(case.image, case.frame).display()[:, None]
    _write_nrrd(path, np.moveaxis(pixels, 0, -1) if len(pixels) > 1 else pixels[0], _affine(case, whole=whole))


def write_result(path: Path, mask: np.ndarray, case: Case, *, numbered: bool = False) -> None:
    """Write a mask with each segment's number, as viewers expect. In a PNG, one that is not `numbered` has 255."""
    if path.suffix == ".png":
        return write_mask(path, mask, simulated=case.simulated, numbered=numbered)
    voxels, affine = mask.reshape(-1, *mask.shape[-2:]).astype(np.uint8), _affine(case, whole=mask.ndim == 3)
    if path.suffix == ".nrrd":
        return _write_nrrd(path, voxels, affine)
    image = nibabel.Nifti1Image(voxels.T, affine)
    image.set_qform(affine, "scanner")
    return nibabel.save(image, path)


def result_format(asked: Any, case: Case, mask: np.ndarray) -> str:
    if not asked:
        return ".nii.gz" if mask.ndim == 3 or format_of(case.image) in ("nifti", "nrrd") else ".png"
    formats = _VOLUME_FORMATS if mask.ndim == 3 else (".png", *_VOLUME_FORMATS)
    if asked not in formats:
        raise Refusal(f"This mask cannot be kept whole as {str(asked)[:20]!r}. Ask for {' or '.join(formats)}.")
    return asked


def read_annotation(case: Case, *, volumes: bool) -> np.ndarray:
    """Read a case's masks as one array, of bool or of structures' numbers. It may cover a whole volume."""
    scan = load_image(case.image, case.frame)
    whole = reference_volume(case, scan) if is_whole(case, volumes=volumes) else None
    return reference_mask(case, scan) if whole is None else whole


def read_structures(case: Case, upload: Path, names: Sequence[str], segments: Mapping[str, Any]) -> np.ndarray:
    """Read an uploaded mask as the structures' numbers. A value that is no structure's is refused, not dropped.

    Args:
        segments: the viewer's value for each of its segments, by name in lower case. Without a structure among them,
            the values are those that the app gives out. A .seg.nrrd file is read by its own names.
    """
    values = {name: str(segments[name.casefold()]) for name in names if name.casefold() in segments} or numbered(names)
    with reading(upload):
        if format_of(upload) == "nrrd" and slicer.is_segmentation(upload):
            values, drawn = {name: name for name in names}, slicer.drawn_names(upload)
        else:
            mask = decode(upload)
            stored = mask.pixels if mask.indices is None else mask.indices
            drawn = [f"{value:g}" for value in np.unique(stored) if value]
    unknown = [label for label in drawn if label.casefold() not in map(str.casefold, values.values())]
    if unknown:
        known = ", ".join(value if value == name else f"{value} for {name}" for name, value in values.items())
        raise Refusal(f"The mask of {case.name} has the label {unknown[0]!r}, which is no structure's. Use {known}.")
    labels = read_annotation(replace(case, masks=(upload,), dotted=False, mask_value=values), volumes=False)
    return np.array([0, *(names.index(name) + 1 for name in values)], np.uint8)[labels]


def check_upload(path: Path) -> None:
    """Refuse an upload that could name another file on the server as its pixels."""
    if format_of(path) in ("metaimage", "video"):
        raise Refusal("Videos and MetaImage files cannot be uploaded. Send PNG, DICOM, NIfTI or NRRD.")
    if format_of(path) == "nrrd" and re.search(rb"(?i)[\r\n]data ?file:", path.read_bytes()):
        raise Refusal("This NRRD keeps its pixels in another file. Send it as one .nrrd file.")


def _affine(case: Case, *, whole: bool) -> np.ndarray:
    image = decode_once(case.image)
    if image.affine is not None and (whole or image.header.frames == 1 or image.flipped):
        affine = np.array(image.affine)
        if not whole:
            affine[:, 3] += affine[:, 2] * frame_index(case.frame, image.header.frames)
        return affine
    row, column = (image.header.spacing_with(case.spacing_mm) or (image.header.aspect, 1))[-2:]
    if image.flipped:  # where a viewer puts the file itself, so that a mask means the same on both
        return affine_from_lps(np.diag([column, -row, 1.0]), np.array([0, row * (image.header.shape[0] - 1), 0]))
    return affine_from_lps(np.diag([column, row, 1.0]), np.zeros(3))


def _write_nrrd(path: Path, voxels: np.ndarray, affine: np.ndarray) -> None:
    lps = _RAS_TO_LPS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    with itk_files.writable(path) as name:
        sitk.WriteImage(image, name, useCompression=True, compressionLevel=1)
