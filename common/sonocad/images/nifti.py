"""NIfTI, through nibabel, since ITK turns NaN into zero and refuses slightly skewed axes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sonocad.images.faults import Unusable
from sonocad.images.grid import grid_header
from sonocad.images.header import Header
from sonocad.images.intensity import value_range
from sonocad.images.scan import Decoded

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_MAX_HEADER = 100_000_000


def read_header(path: Path) -> Header:
    image, affine = _open(path)
    header = grid_header(image.shape, affine)
    header.check_size(image.get_data_dtype().itemsize)
    return header


def decode(path: Path) -> Decoded:
    image, affine = _open(path)
    header = grid_header(image.shape, affine)
    voxels = np.asarray(image.dataobj).T.reshape(header.frames, *header.shape)
    if voxels.dtype.kind == "c":
        raise Unusable("has complex values; save their magnitude")
    pixels = structured_to_unstructured(voxels)[..., :3] if voxels.dtype.names else voxels[..., None]
    return Decoded(header, pixels, value_range(pixels, fitted=True), affine)


def _open(path: Path) -> tuple[Any, np.ndarray]:
    import nibabel

    # nibabel reads whatever lies between the header and the voxels, however much that is.
    with nibabel.openers.ImageOpener(str(path)) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Header
    if kind.may_contain_header(start) and kind(start[: kind.sizeof_hdr], check=False)["vox_offset"] > _MAX_HEADER:
        raise Unusable(f"has a header past the limit of {_MAX_HEADER:,} bytes unpacked; save it without extensions")
    image: Any = nibabel.load(path, mmap=False)
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    return image, np.diag([unit, unit, unit, 1.0]) @ image.affine
