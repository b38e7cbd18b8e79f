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
    caption: str,
    note: str | None,
) -> Image.Image:
    """Draw on a uint8 (channel, row, column) picture. Text goes in a strip below, so pixels keep their places."""
    _, rows, columns = picture.shape
    width = max(1, round(max(rows, columns) / 250))
    pixels = np.broadcast_to(picture, (3, rows, columns)).transpose(1, 2, 0).copy()
    for region, colour in (reference, REFERENCE), (mask, PREDICTED):
        if region is not None:
            pixels[region & ~ndimage.binary_erosion(region, iterations=width)] = colour
    lines = [
        (caption, PREDICTED),
        ("reference outline" if reference is not None else None, REFERENCE),
        (note, NOTE),
    ]
    texts = [(text, colour) for text, colour in lines if text]
    size = max(9, columns // 34)
    overlay = Image.new("RGB", (columns, rows + (size + 4) * len(texts) + 4))
    overlay.paste(Image.fromarray(pixels))
    draw = ImageDraw.Draw(overlay)
    if box:
        draw.rectangle(
            (box[0], box[1], max(box[0], box[2] - 1), max(box[1], box[3] - 1)), outline=PREDICTED, width=width
        )
    for index, (text, colour) in enumerate(texts):
        draw.text((4, rows + 3 + (size + 4) * index), text, colour, _font(size))
    return overlay


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib

    # Pillow's own font lacks accents, Greek and Cyrillic, which class names may have.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
