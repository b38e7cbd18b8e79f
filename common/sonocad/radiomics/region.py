"""The pixels that features describe."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sonocad.errors import ImageError

Box = tuple[slice, ...]


def widen(box: Box, margins: Sequence[int]) -> Box:
    """Widen a box. Its ends may lie past the image, as those of a slice may."""
    return tuple(slice(max(side.start - m, 0), side.stop + m) for side, m in zip(box, margins, strict=True))


def checked_box(mask: np.ndarray) -> Box:
    """The box around a mask that is fit for radiomics. As in PyRadiomics, it must extend along two axes."""
    axes = range(mask.ndim)
    used = [np.flatnonzero(mask.any(axis=tuple(other for other in axes if other != axis))) for axis in axes]
    if not len(used[0]):
        raise ImageError("The mask is empty, so there is no region to describe. Outline one, or leave the image out.")
    extended = sum(len(indices) > 1 for indices in used)
    if extended < 2:
        raise ImageError(
            f"The mask is a single {'line' if extended else 'pixel'}, which has no shape or texture. "
            "Outline a region of at least 2 x 2 pixels."
        )
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in used)


class Region:
    """A 2D mask, laid out for the kernels: its box with a border of one pixel, flattened.

    The border spares them every check of bounds, and a neighbour is always the same step away.

    Attributes:
        box: Where the region lies in the image.
        mask: The mask, cropped to that box.
        padded: The same with its border.
        inside: The region's positions in `padded`, flattened, in reading order.
        steps: From a position to its neighbour in each of the four directions.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.box = checked_box(mask)
        self.mask = mask[self.box]
        self.padded: np.ndarray = np.zeros(np.add(self.mask.shape, 2), bool)
        self.padded[1:-1, 1:-1] = self.mask
        self.inside = np.flatnonzero(self.padded)
        width = self.mask.shape[1] + 2
        self.steps = np.array([width + 1, width, width - 1, 1])

    @cached_property
    def coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each pixel in `padded`."""
        rows = self.inside // self.padded.shape[1]
        return rows, self.inside - rows * self.padded.shape[1]

    @cached_property
    def run_steps(self) -> np.ndarray:
        """The directions in which some line meets the region twice. PyRadiomics counts no runs in the others."""
        if len(self.inside) > sum(self.mask.shape):  # more pixels than lines
            return self.steps
        rows, columns = self.coordinates
        lines = rows - columns, columns, rows + columns, rows
        return self.steps[[len(np.unique(line)) < len(line) for line in lines]]
