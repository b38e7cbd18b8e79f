"""The values stored in a DICOM file, the same under pydicom 2 and 3 and with no plug-in."""

from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, encaps, uid

from sonocad.images import gdcm
from sonocad.images.dicom_tags import frame_count
from sonocad.images.faults import Unusable
from sonocad.images.itk_files import scratch_folder

PYDICOM_2 = pydicom.__version__.startswith("2.")
_BY_PYDICOM = (*uid.UncompressedTransferSyntaxes, uid.RLELossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
_BY_ITK = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *_JPEG_2000)
_LAYOUT = (
    *("SamplesPerPixel", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


def stored_values(dataset: Dataset) -> tuple[np.ndarray, str]:
    """The (frame, row, column, sample) values and the colour space they are in. This uses `dataset` up."""
    syntax, space = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    shape = (frame_count(dataset), dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and dataset.BitsAllocated == 8:
        values = _by_pillow(dataset, shape)
        space = "RGB" if dataset.SamplesPerPixel == 3 else space
    elif syntax in _BY_PYDICOM:
        values = _by_pydicom(dataset)
    elif syntax in _BY_ITK:
        if syntax in _JPEG_2000:  # a few bytes of it can ask for any amount of memory
            for stream in _streams(dataset, shape[0]):
                _open(stream, "JPEG2000", dataset)
        values = _by_itk(dataset)
    else:
        raise Unusable(f"is compressed as {syntax.name}, which cannot be read; export it uncompressed")
    spare = 8 * values.itemsize - dataset.BitsStored if values.dtype.kind in "iu" else 0
    if spare > 0:
        values = (values << spare) >> spare  # the spare bits may hold an overlay, or lack the sign
    return values.reshape(shape), space


def _by_pydicom(dataset: Dataset) -> np.ndarray:
    if not PYDICOM_2:
        dataset.pixel_array_options(raw=True)  # leaves YBR alone, as version 2 does
    return dataset.pixel_array


def _by_pillow(dataset: Dataset, shape: tuple[int, ...]) -> np.ndarray:
    """Lossy JPEG. pydicom 2's own use of Pillow fails on RGB since Pillow 10.1."""
    values = np.empty(shape, np.uint8)
    for frame, stream in zip(values, _streams(dataset, shape[0]), strict=True):
        image = _open(stream, "JPEG", dataset)
        # With no marker to name the colour space, libjpeg takes RGB for YCbCr; asking for that keeps it.
        if dataset.PhotometricInterpretation == "RGB" and _is_unmarked_rgb(image):
            image.draft("YCbCr", None)
        frame[:] = np.atleast_3d(np.asarray(image))
    return values


def video_stream(dataset: Dataset) -> BytesIO:
    """The video file that an MPEG transfer syntax wraps."""
    return BytesIO(b"".join(_streams(dataset, 1)))


def _streams(dataset: Dataset, count: int) -> Iterator[bytes]:
    if PYDICOM_2:
        return encaps.generate_pixel_data_frame(dataset.PixelData, nr_frames=count)
    return encaps.generate_frames(dataset.PixelData, number_of_frames=count)


def _open(stream: bytes, kind: str, dataset: Dataset) -> Image.Image:
    with suppress(Image.DecompressionBombError):
        image = Image.open(BytesIO(stream), formats=(kind,))
        if image.size == (dataset.Columns, dataset.Rows):
            return image
    raise Unusable("holds a picture of another size than it declares; export it again")


def _is_unmarked_rgb(jpeg: Any) -> bool:
    """Whether a stream names no colour space, and is coded as RGB is.

    Encoders give RGB's three components the same sampling and quantisation, and Cb and Cr coarser ones than Y.
    """
    names = bytes(name for name, *_ in jpeg.layer)
    if "jfif" in jpeg.info or "adobe_transform" in jpeg.info or names == b"RGB":
        return False
    return len({(across, down, *jpeg.quantization[table]) for _, across, down, table in jpeg.layer}) == 1


def _by_itk(dataset: Dataset) -> np.ndarray:
    """Lossless and 12-bit JPEG, JPEG-LS, and JPEG 2000, which pydicom 2 fails on if signed.

    ITK reads only files, and applies palettes and rescaling in its own way, so it gets a copy of bare values.
    """
    for tag in set(dataset.keys()) - set(map(pydicom.tag.Tag, _LAYOUT)):
        del dataset[tag]
    dataset.PhotometricInterpretation = "MONOCHROME2" if dataset.SamplesPerPixel == 1 else "RGB"
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = uid.UltrasoundMultiFrameImageStorage
    with scratch_folder() as folder:
        bare = Path(folder, "bare.dcm")
        dataset.save_as(bare)
        return gdcm.decode(bare)
