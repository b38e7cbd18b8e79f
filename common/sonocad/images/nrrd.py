"""NRRD, through SimpleITK."""

from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images.faults import Unusable, muted_stderr
from sonocad.images.grid import affine_from_lps, grid_header
from sonocad.images.header import Header
from sonocad.images.intensity import value_range
from sonocad.images.scan import Decoded


def read_header(path: Path) -> Header:
    reader = _open(path)
    return grid_header(reader.GetSize(), _affine(reader))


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
