"""A scan with its outlines drawn on it."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from sonocad.cohort import Box

PREDICTED, REFERENCE, NOTE = (255, 214, 0), (0, 190, 255), (255, 120, 110)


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
    """Draw on a uint8 (channel, row, column) picture. Text goes below it, and `heat` beside it."""
    _, rows, columns = picture.shape
    width = max(1, round(max(rows, columns) / 250))
    pixels = np.broadcast_to(picture, (3, rows, columns)).transpose(1, 2, 0).copy()
    beside = [] if heat is None else [_heated(pixels, heat)]
    for region, colour in (reference, REFERENCE), (mask, PREDICTED):
        if region is not None:
            pixels[region & ~ndimage.binary_erosion(region, iterations=width)] = colour
    lines = [
        (caption, PREDICTED),
        ("reference outline" if reference is not None or reference_box else None, REFERENCE),
        (note, NOTE),
    ]
    texts = [(text, colour) for text, colour in lines if text]
    size = max(9, columns // 34)
    overlay = Image.new("RGB", (columns * (1 + len(beside)), rows + (size + 4) * len(texts) + 4))
    overlay.paste(Image.fromarray(np.hstack([pixels, *beside])))
    draw = ImageDraw.Draw(overlay)
    for corners, colour in (reference_box, REFERENCE), (box, PREDICTED):
        if corners:
            x0, y0, x1, y1 = corners
            draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), outline=colour, width=width)
    if box and box_score is not None:
        corner = box[0], max(0, box[1] - size - 3)
        draw.text(corner, f"{box_score:.2f}", PREDICTED, _font(size), stroke_width=1, stroke_fill="black")
    for index, (text, colour) in enumerate(texts):
        draw.text((4, rows + 3 + (size + 4) * index), text, colour, _font(size))
    return overlay


def _heated(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Dark red through orange to yellow, more opaque as it gets hotter."""
    levels = np.linspace(0, 1, 256, dtype=np.float32)
    colours = np.clip(np.outer(levels, (1.5, 1.5, 0)) - np.array([-0.4, 0.6, 0]), 0, 1) * 255
    index = (255 * heat).astype(np.uint8)
    tint, opacity = Image.fromarray(colours.astype(np.uint8)[index]), Image.fromarray((0.6 * index).astype(np.uint8))
    return np.asarray(Image.composite(tint, Image.fromarray(pixels), opacity))


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    # Pillow's own font lacks accents, Greek and Cyrillic, which class names may have.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
