"""Decoded images."""

from dataclasses import dataclass

import numpy as np

from sonocad.images.header import Header


@dataclass(frozen=True)
class Scan:
    """One still, cine frame or slice.

    Attributes:
        pixels: float32 (channel, row, column) in the image's own units, with 1 or 3 channels.
        value_range: The values that show as black and white, the same for all frames of a file.
        spacing: Millimetres between rows and between columns.
    """

    pixels: np.ndarray
    value_range: tuple[float, float]
    spacing: tuple[float, float] | None
    header: Header

    def display(self) -> np.ndarray:
        """The picture as uint8 (channel, row, column)."""
        black, white = self.value_range
        if (black, white) == (0, 255):  # most pictures are bytes already
            with np.errstate(invalid="ignore"):
                whole = self.pixels.astype(np.uint8)
            if np.array_equal(whole, self.pixels):
                return whole
        shown = np.subtract(self.pixels, black, dtype=np.result_type(self.pixels, np.float32))
        shown *= 255 / (white - black)  # in place, since this runs several times for each scan
        return np.rint(shown, out=shown).clip(0, 255, out=shown).astype(np.uint8)


@dataclass(frozen=True)
class Volume:
    """All slices or frames of an image.

    Attributes:
        pixels: float32 (channel, slice, row, column) in the image's own units.
        spacing: Millimetres between slices, rows and columns; None unless the image is a volume that declares them.
        affine: NIfTI's matrix from (column, row, slice) to RAS millimetres; None unless the image is a
            volume. `nibabel.Nifti1Image(mask.T, volume.affine)` lays a (slice, row, column) mask over it.
    """

    pixels: np.ndarray
    value_range: tuple[float, float]
    spacing: tuple[float, ...] | None
    affine: np.ndarray | None
    header: Header


@dataclass(frozen=True)
class Decoded:
    """A whole file as a reader hands it over, in its stored type to keep a long cine small.

    Attributes:
        pixels: (frame, row, column, channel).
        affine: From (column, row, frame) of `pixels` to RAS millimetres. Pictures and cines have none.
        positioned: False if the file has no orientation, so that `affine` is only where ITK would put it.
        flipped: Whether the file stores the rows of `pixels` from the bottom up, as dcm2niix does.
        planar: Whether the file has only two axes, so that `affine` does not say on which slice it lies.
        lossy: Whether compression has disturbed the values.
        indices: The entry that each pixel of a palette picture uses, which is its label in a mask.
        alpha: The opacity of each pixel, already applied to `pixels`.
    """

    header: Header
    pixels: np.ndarray
    value_range: tuple[float, float]
    affine: np.ndarray | None = None
    lossy: bool = False
    indices: np.ndarray | None = None
    alpha: np.ndarray | None = None
    positioned: bool = True
    flipped: bool = False
    planar: bool = False
