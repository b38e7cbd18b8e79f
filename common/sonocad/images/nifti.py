"""NIfTI, through nibabel, since ITK turns NaN into zero and refuses slightly skewed axes."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from sonocad.images.faults import Unusable
from sonocad.images.grid import affine_from_lps
from sonocad.images.header import Header
from sonocad.images.scan import Decoded
from sonocad.images.voxels import VoxelFile, five_axes

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_MAX_HEADER = 100_000_000
_BY_DCM2NIIX = re.compile(rb"(TE=[^;]*;)?Time=\d")  # how it begins the header's description


def read_header(path: Path) -> Header:
    return _describe(_open(path)).header()


def decode(path: Path) -> Decoded:
    image = _open(path)
    voxels = np.asarray(image.dataobj)
    return _describe(image).decoded(structured_to_unstructured(voxels) if voxels.dtype.names else voxels)


def _open(path: Path) -> Any:
    import nibabel

    # nibabel reads whatever lies between the header and the voxels, however much that is.
    with nibabel.openers.ImageOpener(str(path)) as file:
        start = file.read(nibabel.Nifti2Header.sizeof_hdr)
    kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(start) else nibabel.Nifti1Header
    if kind.may_contain_header(start) and kind(start[: kind.sizeof_hdr], check=False)["vox_offset"] > _MAX_HEADER:
        raise Unusable(f"has a header past the limit of {_MAX_HEADER:,} bytes unpacked; save it without extensions")
    return nibabel.load(path, mmap=False)


def _describe(image: Any) -> VoxelFile:
    fields, dtype = image.header, image.get_data_dtype()
    if dtype.kind == "c":
        raise Unusable("has complex values; save their magnitude")
    positioned = bool(fields["qform_code"] or fields["sform_code"])
    steps = (*fields.get_zooms(), 1, 1)[:3]
    affine = image.affine if positioned else affine_from_lps(np.diag(steps), np.zeros(3))
    unit = _MILLIMETRES.get(fields.get_xyzt_units()[0], 1.0)
    return VoxelFile(
        five_axes(image.shape, len(dtype.names) if dtype.names else 1),
        dtype[0] if dtype.names else dtype,
        np.diag([unit, unit, unit, 1.0]) @ affine,
        positioned=positioned,
        planar=len(image.shape) == 2 and not affine[2, [0, 1, 3]].any(),  # its affine can still place it in 3D
        # dcm2niix fills in the sform even where it marks it as unknown.
        dcm2niix_rows=fields.get_sform()[:3, 1] if _BY_DCM2NIIX.match(fields["descrip"].item()) else None,
    )
