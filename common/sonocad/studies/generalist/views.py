"""What the backbone is shown: square views of a scan, some as another scanner might have taken them."""

import hashlib
import io
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from monai.utils import convert_to_numpy
from PIL import Image, ImageDraw
from scipy import ndimage

from sonocad.cohort import Box
from sonocad.cohort.inspection import bounding_box

CROP_MARGIN = 1.6
"""A crop's side over the longer side of its target. The margin holds the rim and the echoes behind it."""
SMALLEST_CROP = 0.22
"""Of the scan's longer side. Below this a crop would show mostly interpolation."""


@dataclass(frozen=True)
class View:
    window: Box
    """In the scan's pixels. What lies outside the scan is black."""
    size: int
    mirror: bool = False
    scanner: int = 0
    """The seed of a simulated change of scanner, or 0 for none."""

    def mirrored(self) -> "View":
        return replace(self, mirror=not self.mirror)

    def sample(self, array: np.ndarray, size: int) -> np.ndarray:
        """A uint8 or float32 (row, column) array of the scan's shape, as this view sees it."""
        part = np.asarray(Image.fromarray(array).crop(self.window).resize((size, size), Image.Resampling.BILINEAR))
        return (part[:, ::-1] if self.mirror else part).copy()

    def paste(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The inverse of `sample` for float32 values, with 0 outside the window."""
        x0, y0, x1, y1 = self.window
        part = Image.fromarray(np.ascontiguousarray(values[:, ::-1] if self.mirror else values))
        canvas = Image.new("F", (shape[1], shape[0]))
        canvas.paste(part.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR), (x0, y0))
        return np.array(canvas)


@dataclass(frozen=True)
class PreparedScan:
    """One preprocessed scan."""

    pixels: np.ndarray
    """uint8 (row, column)."""
    region: Box | None = None
    """Where the user says to look."""

    @classmethod
    def of(cls, image: Any) -> "PreparedScan":
        """From the two channels that `NormaliseScand` gives."""
        pixels, region = np.asarray(convert_to_numpy(image), np.uint8)
        return cls(pixels.copy(), bounding_box(region))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(str(self.pixels.shape).encode() + self.pixels.tobytes()).hexdigest()

    def render(self, view: View) -> np.ndarray:
        pixels = view.sample(self.pixels, view.size)
        return change_scanner(pixels, np.random.default_rng(view.scanner)) if view.scanner else pixels

    def whole_views(self, size: int, count: int, *, within: Box | None = None) -> list[View]:
        """The scan, its mirror image, then zoomed views on other scanners. They depend on its pixels alone."""
        left, top, right, bottom = within or (0, 0, *self.pixels.shape[::-1])
        rows, columns = bottom - top, right - left
        views = [View((left, top, right, bottom), size, mirror) for mirror in (False, True)]
        for index in range(2, count):
            rng = self._rng(index)
            zoom = rng.uniform(0.7, 0.95) if index % 2 == 0 else rng.uniform(1.05, 1.4)
            width, height = zoom * np.exp(rng.uniform(-0.12, 0.12, 2)) * (columns, rows)
            # A change of depth keeps the skin near the top.
            x, y = left + rng.random() * (columns - width), top + rng.uniform(0, 0.4) * max(0, rows - height)
            views.append(View(_box(x, y, x + width, y + height), size, bool(rng.integers(2)), _seed(rng)))
        return views[:count]

    def crop_view(self, box: Box, size: int) -> View:
        return View(self._window(np.add(box[:2], box[2:]) / 2, self._side(box)), size)

    def rounded_crop_view(self, box: Box, size: int) -> View:
        """Its place and side are rounded, so that similar finds in different folds share cached features."""
        side = 1.2 ** np.round(np.log(self._side(box)) / np.log(1.2))
        centre = np.round(np.add(box[:2], box[2:]) / 2 / (side / 7)) * (side / 7)
        return View(self._window(centre, side), size)

    def jittered_crop_views(self, box: Box, size: int, count: int) -> list[View]:
        """Views around a reference box, off by as much as a find may be. All but the first are on other scanners."""
        views = []
        for index in range(count):
            rng = self._rng(index, *box)
            side = self._side(box) * np.exp(rng.uniform(-0.25, 0.35))
            centre = np.add(box[:2], box[2:]) / 2 + side * rng.uniform(-0.12, 0.12, 2)
            views.append(View(self._window(centre, side), size, index % 2 == 0, _seed(rng) if index else 0))
        return views

    def _side(self, box: Box) -> float:
        return max(CROP_MARGIN * max(box[2] - box[0], box[3] - box[1]), SMALLEST_CROP * max(self.pixels.shape))

    def _window(self, centre: np.ndarray, side: float) -> Box:
        """A square, moved into the scan and cut to it. So a long wall or a whole gland still fills its view."""
        extent = np.array(self.pixels.shape[::-1])
        sides = np.minimum(side, extent)
        corner = np.clip(centre - sides / 2, 0, extent - sides)
        return _box(*corner, *(corner + sides))

    def _rng(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([int(self.digest[:12], 16), *keys])


def change_scanner(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another grey map, gain by depth, sharpness, speckle and compression, and at times stray calipers."""
    image = (pixels.astype(np.float32) / 255) ** np.exp(rng.uniform(-0.4, 0.4))
    gain = np.exp(rng.uniform(-0.2, 0.15) + rng.uniform(-0.3, 0.3) * np.linspace(-1, 1, len(image)))
    image = image * gain[:, None] + rng.uniform(-0.06, 0.04)
    image += rng.uniform(-1, 1) * (image - ndimage.gaussian_filter(image, rng.uniform(0.7, 1.5)))
    speckle = ndimage.gaussian_filter(rng.standard_normal(image.shape), (0.5, rng.uniform(0.6, 1.6)))
    image += rng.uniform(0, 0.08) * speckle / speckle.std() * np.sqrt(image.clip(0))
    picture = Image.fromarray((255 * image).clip(0, 255).astype(np.uint8))
    # Painting out is never perfect. Marks in any place, on scans of any class, leave what remains without meaning.
    draw, level = ImageDraw.Draw(picture), int(rng.integers(150, 256))
    for _ in range(rng.choice([0, 0, 0, 1, 2])):
        ends, arm = rng.uniform(0.15, 0.85, (2, 2)) * len(image), rng.uniform(2, 6)
        dots = int(np.ptp(ends, axis=0).max() / rng.uniform(3, 8)) + 1
        draw.point(np.linspace(ends[0], ends[1], dots).ravel().tolist(), level)
        for dx, dy in ((arm, 0), (0, arm)) if rng.random() < 0.5 else ((arm, arm), (arm, -arm)):
            draw.line((ends[0, 0] - dx, ends[0, 1] - dy, ends[0, 0] + dx, ends[0, 1] + dy), level)
    picture.save(stream := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 100)))
    return np.array(Image.open(stream))


def _box(x0: float, y0: float, x1: float, y1: float) -> Box:
    return round(x0), round(y0), max(round(x1), round(x0) + 1), max(round(y1), round(y0) + 1)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1, 2**31))
