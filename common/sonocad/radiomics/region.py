"""The pixels that features describe."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product

import numpy as np

from sonocad.errors import ImageError

Box = tuple[slice, ...]

_NORMS = {"manhattan": 1, "euclidean": 2, "infinity": np.inf}


def widen(box: Box, margins: Sequence[int]) -> Box:
    """Widen a box. Its ends may lie past the image, as those of a slice may."""
    return tuple(slice(max(side.start - m, 0), side.stop + m) for side, m in zip(box, margins, strict=True))


def within(box: Box, window: Box) -> Box:
    """Where a box lies in a window that holds it."""
    return tuple(slice(b.start - w.start, b.stop - w.start) for b, w in zip(box, window, strict=True))


def bounding_box(mask: np.ndarray) -> Box:
    box = []
    for _ in range(mask.ndim):
        used = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
        if not len(used):
            raise ImageError(
                "The mask is empty, so there is no region to describe. Outline one, or leave the image out."
            )
        box.append(slice(int(used[0]), int(used[-1]) + 1))
        mask = np.asarray(mask[box[-1]].any(axis=0))
    return tuple(box)


class Region:
    """A 2D or 3D mask, laid out for the kernels: its box with an empty border, flattened.

    The border spares them every check of bounds, and a neighbour is always the same step away. Positions and steps
    are unsigned, which spares them Numba's check for a negative index.

    Args:
        distances: How far neighbours are, in pixels along the axis on which they are farthest.
        flat_axis: An axis that no direction crosses.

    Attributes:
        box: Where the region lies in the image.
        mask: The mask, cropped to that box.
        padded: The same with its border.
        inside: The region's positions in `padded`, flattened, in reading order.
        offsets: From a pixel to its neighbours, with one of each two opposite directions.
        steps: The same between positions.
    """

    def __init__(
        self, mask: np.ndarray, spacing: Sequence[float], distances: Sequence[int] = (1,), flat_axis: int | None = None
    ) -> None:
        self.box = bounding_box(mask)
        self.mask, self.spacing = mask[self.box], tuple(spacing)
        self._reach = tuple(
            0 if axis == flat_axis else min(max(distances), side - 1) for axis, side in enumerate(self.mask.shape)
        )
        self.padded: np.ndarray = np.zeros(np.add(self.mask.shape, np.multiply(self._reach, 2)), bool)
        self.padded[tuple(slice(r, r + n) for r, n in zip(self._reach, self.mask.shape, strict=True))] = self.mask
        self.inside = np.flatnonzero(self.padded).view(np.uintp)
        self.offsets = _offsets(self._reach, tuple(distances))
        self.steps = self.steps_of(self.offsets)

    def steps_of(self, offsets: np.ndarray) -> np.ndarray:
        strides = np.cumprod((1, *self.padded.shape[:0:-1]))[::-1]
        return (offsets @ strides).astype(np.uintp)

    def lengths(self, offsets: np.ndarray, norm: str) -> np.ndarray:
        """The length of each offset in millimetres, under one of PyRadiomics's weighting norms."""
        return np.linalg.norm(offsets * self.spacing, _NORMS[norm], axis=1)

    def sum_of_neighbours(self, values: np.ndarray) -> np.ndarray:
        """Add up, at each position, the values at its neighbours."""
        total = np.zeros_like(values)
        for step in self.steps.tolist():
            total[:-step] += values[step:]
            total[step:] += values[:-step]
        return total

    @cached_property
    def neighbour_counts(self) -> np.ndarray:
        return self.sum_of_neighbours(self.padded.ravel().astype(np.uint16))

    @cached_property
    def touching(self) -> np.ndarray:
        """The offsets at distance 1. Runs and zones follow these, whatever the distances."""
        return _offsets(self._reach, (1,))

    @cached_property
    def run_offsets(self) -> np.ndarray:
        """The directions in which some line meets the region twice. PyRadiomics counts no runs in the others."""
        flat, steps = self.padded.ravel(), self.steps_of(self.touching).tolist()
        twice = [
            (flat[:-step] & flat[step:]).any() or self._meets_twice(offset)
            for offset, step in zip(self.touching, steps, strict=True)
        ]
        return self.touching[np.array(twice, bool)]

    def _meets_twice(self, offset: np.ndarray) -> bool:
        points = np.argwhere(self.mask)
        starts = points - points[:, offset.argmax(), None] * offset
        return len(np.unique(starts, axis=0)) < len(points)


@cache
def _offsets(reach: tuple[int, ...], distances: tuple[int, ...]) -> np.ndarray:
    """In falling order, so the first half points forwards."""
    every = np.array(list(product(*(range(far, -far - 1, -1) for far in reach))))
    forwards = every[: len(every) // 2]
    return forwards[np.isin(np.abs(forwards).max(axis=1), distances)]
