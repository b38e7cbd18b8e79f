"""Finding burned-in text with a trained detector. text_detector.txt says where that comes from."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sonocad.errors import SonocadError
from sonocad.onnx_runtime import open_session
from sonocad.screen.colour import find_coloured_ink
from sonocad.screen.filters import clusters, connected_to

MODEL = Path(__file__).with_name("text_detector.onnx")

_SEARCHED_AREA = 480**2
_LEAST_SCALE = 2 / 3  # letters of 10 pixels are still found
_LONGEST_SIDE = 1024  # above this, letters may be too large for the detector, and a smaller copy is searched too
_TILE, _OVERLAP = 1536, 192  # which bound the memory
_EDGE = 16  # rows
_SURE, _LIKELY = 3.0, -2.5  # logits


def find_text(image: np.ndarray) -> np.ndarray:
    """Return a (row, column) mask of the lines of text, at any angle, on a uint8 (channel, row, column) image.

    Calipers and their numbers are not text.

    Raises:
        SonocadError: if the detector cannot run.
    """
    picture = Image.merge("RGB" if len(image) == 3 else "L", [Image.fromarray(plane) for plane in image])
    scale = float(np.clip(np.sqrt(_SEARCHED_AREA / image[0].size), _LEAST_SCALE, 1))
    text = np.zeros(image.shape[1:], bool)
    for top in range(0, max(1, picture.height - _OVERLAP), _TILE - _OVERLAP):
        for left in range(0, max(1, picture.width - _OVERLAP), _TILE - _OVERLAP):
            tile = picture.crop((left, top, min(left + _TILE, picture.width), min(top + _TILE, picture.height)))
            text[top : top + _TILE, left : left + _TILE] |= _search(tile, scale)
    while max(picture.size) * scale > _LONGEST_SIDE * _LEAST_SCALE:
        scale /= 3
        text |= _search(picture, scale)
    # Of a line that the edge cuts lengthwise, the detector misses the coloured kind, as PP-OCR did in its labels.
    for edge in slice(None, _EDGE), slice(-_EDGE, None):
        for _, columns in clusters(find_coloured_ink(image[:, edge]) > 0, rows=_EDGE, columns=8):
            if columns.stop - columns.start > 3 * _EDGE:
                text[edge, columns] = True
    return text


def _search(picture: Image.Image, scale: float) -> np.ndarray:
    logits = _logits(picture, scale)
    # A line is followed from where it is sure into tissue as bright as its ink.
    lines = connected_to(logits > _SURE, logits > _LIKELY, diagonally=True)
    if not lines.any():
        return np.zeros(picture.size[::-1], bool)
    cells = Image.fromarray(lines * np.uint8(255))
    return np.asarray(cells.resize(picture.size, Image.Resampling.BILINEAR)) > 64


def _logits(picture: Image.Image, scale: float) -> np.ndarray:
    """The detector's answer for each cell of a grid over the picture."""
    width, height = (32 * max(1, round(side * scale / 32)) for side in picture.size)
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
    pixels = np.atleast_3d(pixels).transpose(2, 0, 1)
    batch = np.ascontiguousarray(np.broadcast_to(pixels, (1, 3, height, width)), np.float32)
    return _detector().run(None, {"picture": batch})[0][0, 0]


@cache
def _detector() -> Any:
    try:
        return open_session(MODEL.read_bytes())
    except Exception as error:  # ONNX Runtime's errors share no narrower class
        raise SonocadError(
            f"The text detector cannot run, and no picture of a scan is written without it: {error}. "
            "Install sonocad and onnxruntime again."
        ) from error
