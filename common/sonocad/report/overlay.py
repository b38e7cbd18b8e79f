"""A scan with its outlines drawn on it."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from sonocad.cohort import Box
from sonocad.screen.filters import bounds, erode

PREDICTED, REFERENCE, NOTE = (255, 214, 0), (0, 190, 255), (255, 120, 110)
_CLASS_HEAT = "Heat map: the redder a place, the more it", "counted for the class. It is not an outline."
_LESION_HEAT = "Heat map: the redder a place, the likelier", "it is to be lesion. It does not show the class."


def draw_overlay(
    picture: np.ndarray,
    *,
    mask: np.ndarray | None,
    reference: np.ndarray | None,
    box: Box | None,
    box_score: float | None = None,
    reference_box: Box | None = None,
    heat: np.ndarray | None = None,
    caption: str,
    note: str | None,
) -> Image.Image:
    """Draw on a uint8 (channel, row, column) picture. Text goes below it, and `heat`, from 0 to 1, beside it.

    From a model that gives a mask, `heat` is the probability of lesion. From any other, it explains the class.
    """
    _, rows, columns = picture.shape
    width = max(1, round(max(rows, columns) / 250))
    lines = [
        (caption, PREDICTED),
        ("reference outline" if reference is not None or reference_box else None, REFERENCE),
        (note, NOTE),
    ]
    texts = [(text, colour) for text, colour in lines if text]
    size = max(9, columns // 34)
    line = size + 4
    scan = Image.merge("RGB", [Image.fromarray(plane) for plane in np.broadcast_to(picture, (3, rows, columns))])
    if heat is None:
        overlay = Image.new("RGB", (columns, rows + line * len(texts) + 4))
    else:
        overlay = Image.new("RGB", (2 * columns, rows + line * max(len(texts), 2) + 4))
        overlay.paste(_tinted(scan.convert("L"), heat), (columns, 0))
        overlay.paste(_caption(_CLASS_HEAT if mask is None else _LESION_HEAT, size), (columns + 4, rows + 3))
    overlay.paste(scan)
    for region, colour in (reference, REFERENCE), (mask, PREDICTED):
        if region is not None and region.any():
            down, across = bounds(region)
            inside = erode(np.pad(region[down, across], 1), width, width)[1:-1, 1:-1]
            overlay.paste(colour, (across.start, down.start), Image.fromarray(region[down, across] & ~inside))
    draw = ImageDraw.Draw(overlay)
    for corners, colour in (reference_box, REFERENCE), (box, PREDICTED):
        if corners:
            x0, y0, x1, y1 = corners
            draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=width)
    if box and box_score is not None:
        corner = box[0], max(0, box[1] - size - 3)
        draw.text(corner, f"{box_score:.2f}", PREDICTED, _font(size), stroke_width=1, stroke_fill="black")
    for index, (text, colour) in enumerate(texts):
        draw.text((4, rows + 3 + line * index), text, colour, _font(size))
    return overlay


def _tinted(grey: Image.Image, heat: np.ndarray) -> Image.Image:
    """Redden the scan by `heat`. Its brightness stays, so that the tissue can be seen under the colour."""
    red, cyan = (Image.fromarray((heat * most).astype(np.uint8)) for most in (94, 40))
    rest = ImageChops.subtract(grey, cyan)
    return Image.merge("RGB", (ImageChops.add(grey, red), rest, rest))


@cache
def _caption(lines: tuple[str, ...], size: int) -> Image.Image:
    caption = Image.new("RGB", (30 * size, (size + 4) * len(lines)))
    for index, text in enumerate(lines):
        ImageDraw.Draw(caption).text((0, (size + 4) * index), text, "white", _font(size))
    return caption


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font lacks accents, Greek and Cyrillic, which class names may have. Matplotlib is slow to import.
    fonts = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", size)
