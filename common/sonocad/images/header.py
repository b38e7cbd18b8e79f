"""What is known about an image before its pixels are decoded."""

from dataclasses import dataclass
from typing import Literal

from sonocad.images.faults import Unusable

MIN_SIDE = 16
MAX_FRAME_PIXELS = 64_000_000
MAX_FRAMES = 10_000
MAX_PIXELS = 1_000_000_000
MAX_BYTES = 3_000_000_000


@dataclass(frozen=True)
class Header:
    """The size, geometry and source of an image.

    Attributes:
        shape: Rows and columns as displayed, after EXIF rotation.
        frames: Frames of a cine or slices of a volume; 1 for a still.
        spacing: Millimetres in array order: (row, column), or (slice, row, column) for a volume.
            None unless the file declares them.
        patient_id: The DICOM PatientID, unless blank.
        region: `x0, y0, x1, y1`, end excluded: the box around the tissue that an ultrasound scanner declares.
        simulated: Whether the file is marked as one of sonocad's simulated images.
        aspect: A pixel's height over its width, for a file that declares its shape but no `spacing`.
    """

    shape: tuple[int, int]
    frames: int = 1
    kind: Literal["still", "cine", "volume"] = "still"
    spacing: tuple[float, ...] | None = None
    patient_id: str | None = None
    region: tuple[int, int, int, int] | None = None
    simulated: bool = False
    aspect: float = 1.0

    def spacing_with(self, spacing_mm: float | None) -> tuple[float, ...] | None:
        """`spacing`, with the pixel width that a table gives in its place within a slice."""
        if not spacing_mm:
            return self.spacing
        return (*(self.spacing or ())[:-2], spacing_mm * self.aspect, spacing_mm)

    def check_size(self, bytes_per_pixel: float = 1) -> None:
        """Refuse, before any memory is spent on it, an image that is empty or past the limits."""
        rows, columns = self.shape
        if min(rows, columns, self.frames) < 1:
            raise Unusable("has no pixels; export it again")
        if rows * columns > MAX_FRAME_PIXELS:
            raise too_large()
        if self.frames > MAX_FRAMES or self.frames * rows * columns > MAX_PIXELS:
            raise Unusable(
                f"has {self.frames:,} frames of {columns} x {rows} pixels, past the limit of {MAX_FRAMES:,} "
                f"frames or {MAX_PIXELS:,} pixels in all; export a shorter part of it"
            )
        if self.frames * rows * columns * bytes_per_pixel > MAX_BYTES:
            raise Unusable(f"is past the limit of {MAX_BYTES:,} bytes unpacked; export a shorter part of it")


def too_large() -> Unusable:
    return Unusable(f"is past the limit of {MAX_FRAME_PIXELS:,} pixels in a frame; crop or shrink it")
