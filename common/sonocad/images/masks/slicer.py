"""3D Slicer's .seg.nrrd, whose header lists the segments."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.images import nrrd
from sonocad.images.faults import Unusable
from sonocad.images.header import Header
from sonocad.images.masks.choice import Choice, Segment, choose_segments
from sonocad.images.masks.placement import Patch, Target
from sonocad.images.masks.values import fill_or_refuse_outline


def is_segmentation(path: Path) -> bool:
    with nrrd.open_file(path) as reader:
        return reader.HasMetaDataKey("Segment0_ID")


def read(path: Path, choice: Choice, target: Target) -> list[Patch]:
    layers, segments, affine = _open(path)
    region = np.zeros(layers.shape[:3], bool)
    for layer, value in (segments[segment] for segment in choose_segments(segments, choice)):
        region |= layers[..., layer] == value
    if not region.any():  # Slicer saves an empty segmentation as one voxel, anywhere
        return []
    region = fill_or_refuse_outline(region, choice, others=layers.any(axis=-1) & ~region)
    return [Patch(region, affine, sparse=True)]


def drawn_names(path: Path) -> list[str]:
    return [segment.name or "" for segment in _open(path)[1]]


def _open(path: Path) -> tuple[np.ndarray, dict[Segment, tuple[int, int]], Any]:
    """The voxels, the layer and value of each segment in which something is drawn, and the affine."""
    with nrrd.open_file(path) as reader:
        layers, segments, affine = _voxels(reader), _segments(reader), nrrd.affine_of(reader)
    present = [np.unique(layer) for layer in np.moveaxis(layers, -1, 0)]
    return layers, {one: (layer, value) for one, (layer, value) in segments.items() if value in present[layer]}, affine


def _voxels(reader: Any) -> np.ndarray:
    """The (slice, row, column, layer) array."""
    import SimpleITK as sitk

    columns, rows, slices, *more = [*map(int, reader.GetSize()), 1]
    if np.prod(more) > 1:
        raise Unusable("has more than three dimensions; save each time point as a file of its own")
    voxel = sitk.Image([1, 1], reader.GetPixelID(), reader.GetNumberOfComponents())
    Header((rows, columns), slices).check_size(sitk.GetArrayViewFromImage(voxel).nbytes)
    return sitk.GetArrayFromImage(reader.Execute()).reshape(slices, rows, columns, -1)


def _segments(reader: Any) -> dict[Segment, tuple[int, int]]:
    """Each segment's layer and value. Where layers repeat a value, segments are numbered in Slicer's order."""
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    names, places = [], []
    for index in range(sum(bool(re.fullmatch(r"Segment\d+_ID", key)) for key in fields)):
        prefix = f"Segment{index}_"
        names.append(fields.get(prefix + "Name"))
        # Before version 4.11, each segment had a layer of its own.
        places.append((int(fields.get(prefix + "Layer", index)), int(fields.get(prefix + "LabelValue", 1))))
    numbers = [value for _, value in places]
    if len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(numbers) + 1))
    return {Segment(number, name): place for number, name, place in zip(numbers, names, places, strict=True)}
