"""Loading masks of any format onto their image."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from sonocad.errors import ImageError
from sonocad.images.cache import cached_by_file
from sonocad.images.faults import Unusable, reading
from sonocad.images.formats import format_of
from sonocad.images.load import decode_once, frame_index, read_header
from sonocad.images.masks import annotation_json, dicom_seg, imagej, label_maps, slicer
from sonocad.images.masks.choice import Choice
from sonocad.images.masks.data_files import require_own_data
from sonocad.images.masks.placement import Patch, Placed, Target, place

Value = int | str | Mapping[str, str] | None
"""The label to take, as `--mask-value` names it, or the label of each structure by its name."""

_READERS: dict[str, Callable[[Path, Choice, Target], list[Patch]]] = {
    ".json": annotation_json.read,
    ".roi": imagej.read,
    ".zip": imagej.read,
    ".npy": label_maps.read_npy,
    ".hdr": label_maps.read_nifti_pair,
}
MASK_SUFFIXES = (*_READERS, ".seg.nrrd")
"""The endings of files that can be masks but never scans."""


def load_mask(
    paths: Sequence[str | Path],
    shape: tuple[int, int],
    frame: int | None = None,
    *,
    value: Value = None,
    image: str | Path | None = None,
) -> np.ndarray:
    """The union of the mask files on one frame, as bool (row, column).

    With structures it is uint8: 0 for the background, 1 for the first structure, and so on. Where two overlap, the
    pixel goes to the smaller one, so that a part is not lost in the whole.

    Args:
        shape: The image's rows and columns.
        frame: The image's frame or slice, by default the middle one, as for `load_image`. See `drawn_frame`.
        image: The image that the masks belong to. Masks that carry a position or a reference are placed by it.
    """
    if not paths:
        raise ValueError("An image without mask files is not annotated, which is not an empty mask.")
    regions = [_union(paths, shape, frame, choice, image) for choice in _choices(value)]
    if not isinstance(value, Mapping):
        return regions[0]
    labels = np.zeros(shape, np.uint8)
    for index in sorted(range(len(regions)), key=lambda index: -np.count_nonzero(regions[index])):
        labels[regions[index]] = index + 1
    return labels


def _choices(value: Value) -> list[Choice]:
    if isinstance(value, Mapping):
        return [Choice.parse(label, name) for name, label in value.items()]
    return [Choice.parse(value)]


def _union(
    paths: Sequence[str | Path], shape: tuple[int, int], frame: int | None, choice: Choice, image: str | Path | None
) -> np.ndarray:
    union, annotated = np.zeros(shape, bool), False
    for path in map(Path, paths):
        target = Target(shape) if image is None else _target(Path(image), path)
        mask = _placed(path, choice, target)
        if None in mask.planes:
            union |= mask.planes[None]
        numbered = [key for key in mask.planes if key is not None]
        if numbered:
            with reading(path):
                index = frame_index(frame, target.frames or max(numbered) + 1)
            union |= mask.planes.get(index, False)
        annotated |= mask.complete or None in mask.planes or index in numbered
    if not annotated:
        raise ImageError(f"{path} is drawn on frame {numbered[0]}, not on frame {index}; correct `frame`.")
    return union


def drawn_frame(paths: Sequence[Path], image: Path, *, value: Value = None) -> int | None:
    """The one frame of a cine or volume on which the masks are drawn, or None if there is not exactly one."""
    if not paths or read_header(image).frames == 1:
        return None
    masks = _all_placed(paths, image, value)
    frames = {frame for mask in masks for frame, plane in mask.planes.items() if plane.any() or not mask.complete}
    return frames.pop() if len(frames) == 1 else None


def covers_volume(paths: Sequence[Path], image: Path, *, value: Value = None) -> bool:
    """Whether the masks annotate all frames of the image, and not only one."""
    return bool(paths) and all(mask.complete for mask in _all_placed(paths, image, value))


def _all_placed(paths: Sequence[Path], image: Path, value: Value) -> list[Placed]:
    return [_placed(path, choice, _target(image, path)) for path in paths for choice in _choices(value)]


def _target(image: Path, mask: Path) -> Target:
    """Decodes the image only for a mask that may have a position."""
    with reading(mask):
        flat = format_of(mask) == "raster"
    return _describe(image, flat)


@cached_by_file(entries=2)
def _describe(image: Path, flat: bool) -> Target:
    if flat:
        header = read_header(image)
        return Target(header.shape, header.frames, image)
    scan = decode_once(image)
    affine = None if scan.affine is None else tuple(scan.affine.ravel())
    return Target(scan.header.shape, scan.header.frames, image, affine, not scan.positioned, scan.flipped)


@cached_by_file(entries=4)
def _placed(path: Path, choice: Choice, target: Target) -> Placed:
    if path.is_file() and path.stat().st_size == 0:
        raise Unusable("is empty; copy or export it again")
    kind = "dicom" if path.is_dir() else format_of(path)
    if kind in ("nrrd", "metaimage"):
        require_own_data(path, metaimage=kind == "metaimage")
    if path.suffix.lower() in _READERS:
        read = _READERS[path.suffix.lower()]
    elif kind == "nrrd" and slicer.is_segmentation(path):
        read = slicer.read
    elif kind == "dicom" and dicom_seg.is_segmentation(path):
        read = dicom_seg.read
    elif kind:
        read = label_maps.read_image
    else:
        raise Unusable("is not a PNG, NIfTI, NRRD or other known mask file; convert it to one of these")
    return place(read(path, choice, target), target)
