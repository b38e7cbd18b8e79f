"""NRRD and MetaImage, through SimpleITK."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images.faults import Unusable, muted_stderr
from sonocad.images.formats import format_of
from sonocad.images.grid import affine_from_lps
from sonocad.images.header import Header
from sonocad.images.itk_files import readable
from sonocad.images.scan import Decoded
from sonocad.images.voxels import VoxelFile, five_axes

_MAX_SKIP = 1_000_000
_MILLIMETRES = {
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("um", "\u00b5m", "\u03bcm", "micron", "micrometer", "micrometre"), 0.001),
}


def read_header(path: Path) -> Header:
    with open_file(path) as reader:
        return _describe(reader).header()


def decode(path: Path) -> Decoded:
    import SimpleITK as sitk

    with open_file(path) as reader:
        stored, voxels = _describe(reader), sitk.GetArrayFromImage(reader.Execute())
    return stored.decoded(np.moveaxis(voxels.reshape(*stored.size[3::-1], -1).T, 0, -1))


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """SimpleITK's reader, with the header read. It can read the voxels while the block lasts."""
    import SimpleITK as sitk

    fields = _header_text(path)
    # To skip, the reader unpacks into memory, and with -1 it unpacks all that there is.
    skip = re.search(r"(?m)^byte ?skip: *([-+]?\d+)", fields)
    if skip and not 0 <= int(skip[1]) <= _MAX_SKIP and re.search(r"(?m)^encoding: *[gb]z", fields):
        raise Unusable(f"is compressed with a `byte skip` outside 0 to {_MAX_SKIP:,}; save it as one plain .nrrd file")
    with readable(path) as name, muted_stderr():
        reader = sitk.ImageFileReader()
        reader.SetImageIO("MetaImageIO" if format_of(path) == "metaimage" else "NrrdImageIO")
        reader.SetFileName(name)
        reader.ReadImageInformation()
        yield reader


def affine_of(reader: Any) -> np.ndarray:
    """The affine of an open file, in millimetres. ITK itself ignores NRRD's units."""
    axes = reader.GetDimension()
    spatial = min(axes, 3)
    unit = _unit(_header_text(Path(reader.GetFileName()))) or 1.0
    steps, origin = np.eye(3), np.zeros(3)
    scaled = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    steps[:spatial, :spatial], origin[:spatial] = unit * scaled[:3, :3], reader.GetOrigin()[:3]
    return affine_from_lps(steps, unit * origin)


def _describe(reader: Any) -> VoxelFile:
    import SimpleITK as sitk

    values = reader.GetNumberOfComponents()
    # 3D Slicer stores overlapping segments as layers, and three or four of them would pass for a colour.
    if values > 1 and reader.HasMetaDataKey("Segment0_ID"):
        raise Unusable(f"has {values} values in each voxel; save each layer as a file of its own")
    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID(), values)).dtype
    fields, affine = _header_text(Path(reader.GetFileName())), affine_of(reader)
    positioned = bool(
        re.search(r"(?m)^(space (directions|origin):|(offset|origin|position|transformmatrix) *=)", fields)
    )
    by_dcm2niix = "\n# dcm2niix" in fields
    if by_dcm2niix and affine[0, 0] > 0 and affine[0, 3] == affine[2, 3] == 0:  # its stand-in for no position
        positioned = False
    return VoxelFile(
        five_axes(reader.GetSize(), values),
        dtype,
        affine,
        positioned=positioned,
        has_unit=_unit(fields) is not None,
        planar=reader.GetDimension() == 2,
        dcm2niix_rows=affine[:3, 1] if by_dcm2niix else None,
    )


def _header_text(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(1_000_000)
    return re.split(rb"\n\r?\n|\nElementDataFile", start, maxsplit=1)[0].decode(errors="replace").lower()


def _unit(fields: str) -> float | None:
    """Millimetres in the file's unit, or None if that is no length. ITK writes millimetres, and does not say so."""
    line = re.search(r"(?m)^(?:space ?)?units: (.*)", fields)
    names = re.findall(r'"([^"]*)"', line[1]) if line else []
    units = {_MILLIMETRES.get(name.removesuffix("s")) for name in names if name} or {1.0}
    return units.pop() if len(units) == 1 else None
