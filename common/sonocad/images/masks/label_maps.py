"""Masks with one value in each pixel: pictures, NIfTI, NRRD, MetaImage and NumPy arrays."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from sonocad.images import nifti
from sonocad.images.faults import Unusable
from sonocad.images.header import Header
from sonocad.images.load import decode
from sonocad.images.masks.choice import Choice
from sonocad.images.masks.placement import Patch, Target
from sonocad.images.masks.values import select_label
from sonocad.images.scan import Decoded


def read_image(path: Path, choice: Choice, target: Target) -> list[Patch]:
    """A mask in any format that a scan may have."""
    mask = decode(path)
    if _is_white_is_zero(path) and mask.pixels.dtype == np.uint8:  # in effect, a palette that inverts
        mask = replace(mask, indices=255 - mask.pixels[..., 0])
    if mask.affine is not None and (target.frames, mask.pixels.shape[::3]) == (3, (1, 3)):  # slices, not colours
        mask = replace(mask, pixels=mask.pixels.swapaxes(0, 3))
    return [_patch(mask, choice)]


def read_nifti_pair(path: Path, choice: Choice, target: Target) -> list[Patch]:
    """A .hdr file with its .img."""
    with path.open("rb") as file:
        if file.read(348)[344:347] != b"ni1":
            raise Unusable("is in the old Analyze format, which does not say which way up it is; save it as NIfTI")
    nifti.read_header(path).check_size()
    return [_patch(nifti.decode(path), choice)]


def _is_white_is_zero(path: Path) -> bool:
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0


def read_npy(path: Path, choice: Choice, target: Target) -> list[Patch]:
    """An array of (row, column) or (frame, row, column), or a picture with its channels last."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif":
        raise Unusable("is not an array of numbers in rows and columns; save it as (row, column)")
    if array.shape[:2] == target.shape and array.shape[2:] in ((1,), (3,)):
        pixels = array[None]
    else:
        pixels = array.reshape(-1, *array.shape[-2:], 1)
    header = Header(pixels.shape[1:3], len(pixels))
    header.check_size(array.itemsize)
    pixels = np.array(pixels, np.uint8 if pixels.dtype == bool else None)
    return [_patch(Decoded(header, pixels, (0, 1)), choice)]


def _patch(mask: Decoded, choice: Choice) -> Patch:
    affine = mask.affine
    if affine is not None and not mask.positioned:  # upright already, or else a bare array
        affine = None if mask.flipped else np.eye(4)
    return Patch(select_label(mask, choice), affine, planar=mask.planar)
