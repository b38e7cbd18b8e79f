"""NRRD, through SimpleITK."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images.faults import Unusable, muted_stderr
from sonocad.images.grid import affine_from_lps, grid_header
from sonocad.images.header import Header
from sonocad.images.intensity import value_range
from sonocad.images.scan import Decoded

_MAX_SKIP = 1_000_000


def read_header(path: Path) -> Header:
    import SimpleITK as sitk

    reader = _open(path)
    header = grid_header(reader.GetSize(), _affine(reader))
    voxel = sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
    header.check_size(sitk.GetArrayViewFromImage(voxel).nbytes)
    return header


def decode(path: Path) -> Decoded:
    import SimpleITK as sitk

    reader = _open(path)
    affine = _affine(reader)
    header = grid_header(reader.GetSize(), affine)
    with muted_stderr():
        pixels = sitk.GetArrayFromImage(reader.Execute()).reshape(header.frames, *header.shape, -1)
    return Decoded(header, pixels, value_range(pixels, fitted=True), affine)


def _open(path: Path) -> Any:
    import SimpleITK as sitk

    if re.search("[\ud800-\udfff]", str(path)):  # SimpleITK would abort the process
        raise Unusable("has a path that is not Unicode; rename it")
    with path.open("rb") as file:
        fields = re.split(rb"\n\r?\n", file.read(1_000_000), maxsplit=1)[0].lower()
    # To skip, the reader unpacks into memory, and with -1 it unpacks all that there is.
    skip = re.search(rb"(?m)^byte ?skip: *([-+]?\d+)", fields)
    if skip and not 0 <= int(skip[1]) <= _MAX_SKIP and re.search(rb"(?m)^encoding: *[gb]z", fields):
        raise Unusable(f"is compressed with a `byte skip` outside 0 to {_MAX_SKIP:,}; save it as one plain .nrrd file")
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    with muted_stderr():
        reader.ReadImageInformation()
    layers = reader.GetNumberOfComponents()
    # 3D Slicer stores overlapping segments as layers, and three of them would pass for a colour.
    if layers != 1 and (layers != 3 or reader.HasMetaDataKey("Segment0_ID")):
        raise Unusable(f"has {layers} values in each voxel; save each layer as a file of its own")
    return reader


def _affine(reader: Any) -> np.ndarray:
    axes = reader.GetDimension()
    spatial = min(axes, 3)
    steps, origin = np.eye(3), np.zeros(3)
    scaled = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    steps[:spatial, :spatial], origin[:spatial] = scaled[:3, :3], reader.GetOrigin()[:3]
    return affine_from_lps(steps, origin)
