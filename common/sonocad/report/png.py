"""Writing an RGB picture as a PNG file. Pillow takes longer over this than the text detector takes to run."""

import struct
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_EIGHT_BIT_RGB = 8, 2, 0, 0, 0
_FILTER_UP = 2  # each row is stored as its difference from the row above


def write_png(path: Path, picture: Image.Image) -> None:
    pixels = np.asarray(picture).reshape(picture.height, 3 * picture.width)
    rows = np.empty((picture.height, 1 + 3 * picture.width), np.uint8)
    rows[:, 0], rows[0, 1:] = _FILTER_UP, pixels[0]
    np.subtract(pixels[1:], pixels[:-1], out=rows[1:, 1:])
    header = _chunk(b"IHDR", struct.pack(">2I5B", *picture.size, *_EIGHT_BIT_RGB))
    path.write_bytes(_SIGNATURE + header + _chunk(b"IDAT", isal_zlib.compress(rows.data, 1)) + _chunk(b"IEND", b""))


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", isal_zlib.crc32(kind + content))
