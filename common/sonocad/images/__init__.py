"""The one image loader: every format in, (channel, row, column) out, and every failure an `ImageError`."""

from sonocad.images.find import find_images
from sonocad.images.header import Header
from sonocad.images.load import load_image, load_volume, read_header, require_picture
from sonocad.images.masks import load_mask, write_mask, write_volume_mask
from sonocad.images.scan import Scan, Volume

__all__ = [
    "Header",
    "Scan",
    "Volume",
    "find_images",
    "load_image",
    "load_mask",
    "load_volume",
    "read_header",
    "require_picture",
    "write_mask",
    "write_volume_mask",
]
