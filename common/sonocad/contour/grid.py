"""The working grid. Every region is resampled to one size, so settings hold for any lesion and any pixel size."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sonocad.contour.settings import ContourError

SIDE = 64
MARGIN = 8
"""Cells around the region, which show the edge of a lesion that touches it."""
SMALLEST = 4
"""The least side of a region, in pixels."""

POINTS = np.mgrid[: SIDE + 2 * MARGIN, : SIDE + 2 * MARGIN] - (SIDE - 1) / 2 - MARGIN
"""Each cell's (row, column) from the region's centre."""
RADIUS = np.hypot(*POINTS)
REGION = np.abs(POINTS).max(0) < SIDE / 2


class Grid:
    """Leads slices of `shape` to the working grid of `roi` (x0 y0 x1 y1, clipped to the slice), and contours back."""

    def __init__(self, roi: Sequence[float], shape: Sequence[int]) -> None:
        box = np.asarray(roi, float)
        if box.shape != (4,) or not np.isfinite(box).all():
            raise ContourError(f"`roi` is {roi!r}. Give four numbers: x0 y0 x1 y1.", "region")
        self.shape = tuple(shape)
        self.low, self.high = np.clip(box.round().reshape(2, 2)[:, ::-1], 0, shape).astype(int)
        if (self.high - self.low).min() < SMALLEST:
            raise ContourError(
                f"`roi` {' '.join(f'{edge:g}' for edge in box)} covers under {SMALLEST} by {SMALLEST} pixels of the "
                f"{shape[1]} by {shape[0]} image. Give x0 y0 x1 y1 of a box around the lesion.",
                "region",
            )
        self.window = np.s_[self.low[0] : self.high[0], self.low[1] : self.high[1]]
        self.step = (self.high - self.low) / SIDE
        """Pixels in a cell, along rows and columns."""

    def sample(self, image: np.ndarray) -> np.ndarray:
        reach = np.ceil((MARGIN + 3) * self.step).astype(int) + 1
        low, high = np.maximum(self.low - reach, 0), self.high + reach
        crop = np.asarray(image[low[0] : high[0], low[1] : high[1]], float)
        if not np.isfinite(crop).all():
            raise ContourError("The image has NaN or infinite values around `roi`. Replace them first.", "blank")
        crop = ndimage.gaussian_filter(crop, np.maximum(self.step - 1, 0) / 2, mode="nearest")  # against aliasing
        offset = self.low - low - 0.5 + (0.5 - MARGIN) * self.step
        return ndimage.affine_transform(crop, np.diag(self.step), offset, REGION.shape, order=1, mode="nearest")

    def mask(self, phi: np.ndarray) -> np.ndarray:
        """The region's pixels where `phi` is negative. Interpolating first keeps the outline finer than a cell."""
        scale = 1 / self.step
        inside = ndimage.affine_transform(phi, np.diag(scale), MARGIN - 0.5 + scale / 2, self.high - self.low, order=1)
        mask = np.zeros(self.shape, bool)
        mask[self.window] = inside < 0
        return mask
