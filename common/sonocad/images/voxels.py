"""What the axes of a NIfTI, NRRD or MetaImage file stand for: a still, a cine or a volume, in grey or colour."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sonocad.images.faults import Unusable
from sonocad.images.grid import grid_header
from sonocad.images.header import Header
from sonocad.images.intensity import on_black, value_range
from sonocad.images.scan import Decoded

_TIME, _CHANNEL = 3, 4


@dataclass(frozen=True)
class VoxelFile:
    """A file's header as it is stored.

    Attributes:
        size: Along the three axes of space, then time, then the values in a voxel.
        affine: From the three axes of space to RAS millimetres.
        positioned: False if the file has no orientation, so that `affine` is only where ITK would put it.
        has_unit: False if the file's unit is no known length.
        planar: Whether the file has only two axes.
        dcm2niix_rows: In a file that dcm2niix wrote, the RAS step from one stored row to the next.
    """

    size: tuple[int, ...]
    dtype: np.dtype
    affine: np.ndarray
    positioned: bool = True
    has_unit: bool = True
    planar: bool = False
    dcm2niix_rows: np.ndarray | None = None

    def header(self) -> Header:
        columns, rows, frames, _, channels = (self.size[axis] for axis in self._axes())
        if channels not in (1, 3) and (channels, self.dtype) != (4, np.uint8):
            raise Unusable(f"has {channels} values in each voxel; save each layer as a file of its own")
        affine = self._ordered_affine()
        # dcm2niix stacks the frames of a cine as slices, with its placeholder for the distance between them.
        stacked = self.dcm2niix_rows is not None and not self.positioned and affine[2, 2] == 1
        if frames > 1 and (self._axes()[2] == _TIME or stacked):
            header = replace(grid_header((columns, rows, 1), affine), frames=frames, kind="cine")
        else:
            header = grid_header((columns, rows, frames), affine)
        header.check_size(channels * self.dtype.itemsize)
        if not self.has_unit or self._has_default_spacing(volume=header.kind == "volume"):
            row_step, column_step = (header.spacing or (1.0, 1.0))[-2:]
            return replace(header, spacing=None, aspect=row_step / column_step)
        return header

    def decoded(self, voxels: np.ndarray) -> Decoded:
        """The image, from `voxels` whose axes are those of `size`."""
        header, affine = self.header(), self._ordered_affine()
        column, row, frame, spare, channel = self._axes()
        pixels = voxels.reshape(self.size).transpose(spare, frame, row, column, channel)[0]
        flipped = self._is_bottom_up(header)
        if flipped:
            pixels = np.ascontiguousarray(pixels[:, ::-1])
            affine[:3, 3] += affine[:3, 1] * (header.shape[0] - 1)
            affine[:3, 1] *= -1
        pixels, alpha = on_black(pixels) if pixels.shape[-1] == 4 else (pixels, None)
        return Decoded(
            header,
            pixels,
            value_range(pixels),
            None if header.kind == "cine" else affine,
            alpha=alpha,
            positioned=self.positioned,
            flipped=flipped,
            planar=self.planar,
        )

    def _axes(self) -> list[int]:
        """The stored axes in the order: columns, rows, frames, an axis of length 1, channels."""
        long = [axis for axis in range(_CHANNEL) if self.size[axis] > 1]
        if len(long) == 4:
            raise Unusable("has 4 dimensions; save each time point or channel as a file of its own")
        channel = self._colour_axis(long)
        long = [axis for axis in long if axis != channel]
        return [*long, *(axis for axis in range(5) if axis not in (*long, channel)), channel]

    def _colour_axis(self, long: list[int]) -> int:
        if len(long) < 3 or self.size[_CHANNEL] > 1:
            return _CHANNEL
        first, _, last = long
        if last == _TIME and (self.size[last] == 3 or (self.size[last], self.dtype) == (4, np.uint8)):
            return last
        # A picture that was saved as a bare array has its colours along an axis of space.
        if self.dtype == np.uint8 and self.dcm2niix_rows is None and self._has_default_spacing(volume=True):
            if self.size[first] in (3, 4):
                return first
            if self.size[last] == 3:
                return last
        return _CHANNEL

    def _ordered_affine(self) -> np.ndarray:
        return self.affine[:, [*(axis for axis in self._axes() if axis < _TIME), 3]]

    def _has_default_spacing(self, *, volume: bool) -> bool:
        """Whether the grid is what libraries write when they are given none: steps of 1, at the origin."""
        axes = 3 if volume and self.positioned else 2
        if not np.allclose(np.abs(self.affine[:3, :axes]), np.eye(3, axes)):
            return False
        origin = self.affine[:3, 3] if volume else self.affine[2, 3]  # a picture may be flipped or cropped in its plane
        return not self.positioned or not np.any(origin)

    def _is_bottom_up(self, header: Header) -> bool:
        """dcm2niix reverses DICOM's rows. A volume with a position stays so, since its affine tells viewers."""
        if self.dcm2niix_rows is None or (header.kind == "volume" and self.positioned):
            return False
        _, anterior, superior = self.dcm2niix_rows
        return bool(anterior + superior > 0)


def five_axes(size: tuple[int, ...], values: int) -> tuple[int, ...]:
    """`VoxelFile.size`, from a file's own axes and the number of values in each voxel."""
    padded = (*map(int, size), 1, 1, 1, 1)
    return (*padded[:_CHANNEL], math.prod(padded[_CHANNEL:]) * values)
