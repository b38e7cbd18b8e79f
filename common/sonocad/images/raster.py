"""PNG, JPEG, BMP and TIFF, through Pillow. It cuts 16-bit colour to 8 bits, so SimpleITK reads that."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from sonocad.images.faults import Unusable, muted_stderr
from sonocad.images.header import MAX_FRAME_PIXELS, MAX_FRAMES, Header, too_large
from sonocad.images.intensity import on_black, value_range
from sonocad.images.itk_files import readable
from sonocad.images.scan import Decoded

SIMULATED_KEY, SIMULATED_TEXT = "sonocad", "simulated"

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_header(path: Path) -> Header:
    with _open(path) as image:
        header = _header(image)
        header.check_size(8 if _is_deep_colour(path, image) else 4 if image.mode in ("I", "F") else 1)
        return header


def decode(path: Path) -> Decoded:
    with _open(path) as image, muted_stderr() if image.format == "TIFF" else nullcontext():
        header = _header(image)
        turn = None if image.format == "TIFF" else _UPRIGHT.get(_orientation(image))  # TIFF turns itself
        if _is_deep_colour(path, image):
            return _decode_deep_colour(path, image, header)
        bits = _bits(path, image)
        pages = []
        for number in range(header.frames):
            image.seek(number)
            if _shape(image) != header.shape:
                raise Unusable("has pages of different sizes; save each page as a file of its own")
            page = image if turn is None else image.transpose(turn)
            pixels, alpha = flatten(page)
            pages.append(pixels)
        stack = np.stack(np.broadcast_arrays(*pages))  # grey pages may sit among colour ones
        still = header.frames == 1
        return Decoded(
            header,
            stack,
            value_range(stack, bits=max(bits, 8)),
            lossy=image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg",
            indices=np.asarray(page)[None] if still and page.mode == "P" else None,
            alpha=alpha[None] if still and alpha is not None else None,
        )


def _bits(path: Path, image: Image.Image) -> int:
    """The depth of one channel, as the file declares it."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    with path.open("rb") as file:
        return file.read(25)[24] if image.format == "PNG" else 8  # a PNG's first chunk has a fixed layout


def _is_deep_colour(path: Path, image: Image.Image) -> bool:
    return image.mode in ("RGB", "RGBA", "LA") and _bits(path, image) == 16


def _decode_deep_colour(path: Path, image: Image.Image, header: Header) -> Decoded:
    import SimpleITK as sitk

    if _orientation(image) != 1:
        raise Unusable("is 16-bit colour with a rotation tag; save it upright")
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
        import tifffile  # ITK reads no separate planes

        stored = np.moveaxis(tifffile.imread(path), -3, -1)
    else:
        with readable(path) as name, muted_stderr():
            stored = sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO=f"{image.format}ImageIO"))
    if stored.dtype != np.uint16:  # ITK, too, falls back to 8 bits
        raise Unusable("is 16-bit colour in a layout that cannot be read; save it as PNG")
    pixels, alpha = stored.reshape(header.frames, *header.shape, stored.shape[-1]), None
    if pixels.shape[-1] in (2, 4):
        pixels, alpha = on_black(pixels)
    return Decoded(header, pixels, value_range(pixels, bits=16), alpha=alpha)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    # Given a name, Pillow maps the file into memory, and then scrambles a rotated TIFF.
    try:
        with path.open("rb") as file, Image.open(file, formats=("PNG", "JPEG", "BMP", "TIFF")) as image:
            yield image
    except Image.DecompressionBombError:
        raise too_large() from None


def _header(image: Image.Image) -> Header:
    if image.format == "TIFF":  # Pillow's own count walks through all pages, however many.
        with suppress(EOFError):
            for page in range(MAX_FRAMES + 1):
                image.seek(page)
            raise Unusable(f"is past the limit of {MAX_FRAMES:,} frames; export a shorter part of it")
        image.seek(0)
    # The further pictures in a camera's JPEG are previews, not frames.
    frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    return Header(
        _shape(image),
        frames,
        "cine" if frames > 1 else "still",
        simulated=image.info.get(SIMULATED_KEY) == SIMULATED_TEXT,
    )


def _orientation(image: Image.Image) -> int:
    # PNG's own `getexif` decodes the pixels to look behind them, where viewers do not look.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _shape(image: Image.Image) -> tuple[int, int]:
    columns, rows = image.size
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose `size` may be turned already
        tile = (image.tag_v2.get(side, 0) for side in (ExifTags.Base.TileWidth, ExifTags.Base.TileLength))
        if math.prod(tile) > MAX_FRAME_PIXELS:  # a tile is unpacked whole, however small the picture
            raise too_large()
        columns, rows = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return (columns, rows) if _orientation(image) in (5, 6, 7, 8) else (rows, columns)


def flatten(page: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """The page on black as (row, column, channel), and its opacity if it has any."""
    if page.mode.startswith(("I", "F")):
        return np.asarray(page)[..., None], None
    if page.has_transparency_data:
        rgba = page.convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", rgba.size, "black"), rgba)
        return np.asarray(flat.convert("RGB")), np.asarray(rgba.getchannel("A"))
    if page.mode not in ("L", "RGB"):
        page = page.convert("L" if page.mode == "1" else "RGB")
    return np.atleast_3d(np.asarray(page)), None
