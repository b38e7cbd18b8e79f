"""Placing a mask on its image. Affines lead from (column, row, frame) to RAS millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import numpy as np

from sonocad.images.faults import Unusable

_VIEWER_AXES = np.diag([-1.0, -1.0, 1.0])  # where ITK and 3D Slicer put a picture that has no position


@dataclass(frozen=True)
class Target:
    """The image that a mask is for. It is hashable, so that a placed mask can be cached.

    Attributes:
        frames: None if only the shape is known.
        affine: Its 16 numbers, or None for a picture or cine, which has no position.
        placeholder: Whether the file declares no position, so that `affine` is only where a viewer shows it.
        flipped: Whether the image's file stores its rows from the bottom up.
    """

    shape: tuple[int, int]
    frames: int | None = None
    path: Path | None = None
    affine: tuple[float, ...] | None = None
    placeholder: bool = False
    flipped: bool = False


@dataclass(frozen=True)
class Patch:
    """A mask, or a piece of one, with all that its file says about its place.

    Attributes:
        pixels: bool (slice, row, column).
        affine: Its position in the patient, if it has one.
        frame: The frame of the image that it refers to, if it names one.
        sparse: Whether its format leaves out what is empty, so that the rest of the image is background.
        planar: Whether its file has only two axes. It then has a place within an axial slice, but names no slice.
    """

    pixels: np.ndarray
    affine: np.ndarray | None = None
    frame: int | None = None
    sparse: bool = False
    planar: bool = False


@dataclass
class Placed:
    """A mask on the image's grid.

    Attributes:
        planes: bool (row, column) by frame. The key None holds a 2D mask that serves for any frame.
        complete: Whether the frames that are missing are background, and not merely unannotated.
    """

    planes: dict[int | None, np.ndarray] = field(default_factory=dict)
    complete: bool = False


def place(patches: Sequence[Patch], target: Target) -> Placed:
    """Lay the patches on the image: by position or reference where they have one, else pixel for pixel."""
    placed = Placed(complete=not patches or any(one.sparse or len(one.pixels) > 1 for one in patches))
    for patch in patches:
        if patch.affine is None or _is_bare_array(patch, target):
            planes = _by_index(patch, target)
        else:
            planes = _by_position(patch, target)
        for frame, plane in planes.items():
            placed.planes[frame] = placed.planes.get(frame, False) | plane
    # One slice may rightly miss the lesion of a mask that was drawn on its whole series.
    is_cut = target.frames == 1 and sum(len(one.pixels) for one in patches) > 1
    is_lost = any(one.pixels.any() for one in patches) and not any(one.any() for one in placed.planes.values())
    if (patches and not placed.planes) or (is_lost and not is_cut):
        raise Unusable("does not overlap its image; check that the two belong together")
    return placed


def require_size(shape: Sequence[int], target: Target) -> None:
    if tuple(shape) != target.shape:
        raise Unusable(
            f"is {shape[1]} x {shape[0]} pixels but its image is {target.shape[1]} x {target.shape[0]}; "
            "export the mask at the image's size"
        )


def _is_bare_array(patch: Patch, target: Target) -> bool:
    """Whether the patch's affine is only what a library writes for an array that was given no position."""
    assert patch.affine is not None
    steps = np.diag(patch.affine)[:3]
    same_size = patch.pixels.shape[1:] == target.shape and len(patch.pixels) in (1, target.frames)
    if target.placeholder and same_size and np.allclose(patch.affine @ [*_centre(patch), 1], (0, 0, 0, 1), atol=0.01):
        return True  # nibabel centres a file without a position, and a mask has taken that over
    if patch.planar and target.affine and not np.allclose(target.affine[8:10], 0, atol=1e-4):
        return True  # two coordinates cannot place it on an oblique, coronal or sagittal slice
    if patch.sparse or steps[0] * steps[1] < 0 or not np.allclose(patch.affine, np.diag([*steps, 1])):
        return False
    if target.affine is None or np.allclose(np.abs(steps), 1):
        return True
    grid = np.reshape(target.affine, (4, 4))
    if np.allclose(grid, patch.affine):  # the image really lies there
        return False
    pixel = np.linalg.norm(grid[:3, :2], axis=0)
    return same_size and (np.allclose(pixel, 1) or np.allclose(pixel, np.abs(steps[:2]), rtol=1e-3))


def _centre(patch: Patch) -> np.ndarray:
    return (np.array(patch.pixels.shape[::-1]) - 1) / 2


def _by_index(patch: Patch, target: Target) -> dict[int | None, np.ndarray]:
    pixels = patch.pixels
    require_size(pixels.shape[1:], target)
    if target.flipped and patch.affine is not None:  # an array follows the order of the file that it was drawn on
        pixels = pixels[:, ::-1]
    if len(pixels) == 1:
        if patch.frame is not None and target.frames is not None and patch.frame >= target.frames:
            raise Unusable(f"is drawn on frame {patch.frame}, which its image lacks; check that they belong together")
        return {patch.frame: pixels[0]}
    if target.frames not in (None, len(pixels)):
        raise Unusable(f"has {len(pixels)} slices but its image has {target.frames}; export it on the image's grid")
    return dict(enumerate(pixels))


def _by_position(patch: Patch, target: Target) -> dict[int | None, np.ndarray]:
    """Nearest-neighbour resampling, of the frames that the patch reaches."""
    from scipy import ndimage

    assert patch.affine is not None
    if target.affine is None:
        to_image, any_frame = _on_picture(patch, target)
    else:
        to_image, any_frame = np.linalg.solve(np.reshape(target.affine, (4, 4)), patch.affine), patch.planar
        if patch.planar:
            to_image[2] = to_image[:, 2] = 0, 0, 1, 0
    corners = np.array(list(product(*((-0.5, length - 0.5) for length in patch.pixels.shape[::-1]), [1])))
    depths = corners @ to_image[2]
    first, last = max(0, int(np.floor(depths.min()))), int(np.ceil(depths.max()))
    to_mask = np.linalg.inv(to_image).round(6)  # so that rounding in a header does not decide ties
    voxels = patch.pixels + np.uint8(1)  # 0 is left for outside
    planes: dict[int | None, np.ndarray] = {}
    for frame in range(first, min(last + 1, target.frames or len(voxels))):
        start = (to_mask @ [0, 0, frame, 1])[2::-1]
        plane = ndimage.affine_transform(
            voxels, to_mask[2::-1, 2::-1], start, (1, *target.shape), order=0, mode="grid-constant"
        )[0]
        if plane.any():
            planes[None if any_frame else frame] = plane == 2
    return planes


def _on_picture(patch: Patch, target: Target) -> tuple[np.ndarray, bool]:
    """The matrix from the patch's voxels to an image without a position, and whether any frame will do.

    A patch of the image's size covers it, in the directions of its axes. The origin of a smaller one counts from the
    image's first pixel, as in 3D Slicer.
    """
    assert patch.affine is not None
    size, (rows, columns) = np.array(patch.pixels.shape[::-1]), target.shape
    steps = np.linalg.norm(patch.affine[:3, :3], axis=0)
    axes = _VIEWER_AXES @ patch.affine[:3, :3] / steps
    # An oblique or sagittal grid, as of a slice of MR that was saved as a picture, says nothing about its axes.
    is_axial = abs(axes[2, 2]) > 0.5 or patch.pixels.shape[1:] != target.shape
    upright = is_axial and np.allclose(np.abs(axes).max(axis=0), 1, atol=1e-3)
    axes = axes.round() if upright else np.eye(3)
    extent = np.abs(axes) @ size
    reverse = np.maximum(-axes, 0) @ (size - 1)
    origin = _VIEWER_AXES @ patch.affine[:3, 3] / (np.abs(axes) @ steps) - reverse
    whole = tuple(extent[:2]) == (columns, rows)
    if whole:
        origin[:2] = 0
    elif not upright or np.abs(origin - origin.round())[:2].max() > 0.01:
        require_size(patch.pixels.shape[1:], target)
    if target.frames in (None, size[2]):
        origin[2] = 0
    origin = origin.round()
    if (origin < 0).any() or (origin + extent > (columns, rows, target.frames or size[2])).any():
        raise Unusable("reaches outside its image, which has no position in the patient; export it at the image's size")
    to_image = np.eye(4)
    to_image[:3, :3], to_image[:3, 3] = axes, origin + reverse
    if target.flipped:  # a viewer shows the rows as they are stored
        to_image[1] = np.array([0, 0, 0, rows - 1]) - to_image[1]
    return to_image, bool(size[2] == 1 and origin[2] == 0 and not patch.sparse)
