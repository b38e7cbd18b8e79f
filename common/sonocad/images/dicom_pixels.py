"""From the values stored in a DICOM file to grey levels or RGB."""

from importlib import import_module
from pathlib import Path

import numpy as np
from pydicom import Dataset

from sonocad.images.dicom_codecs import PYDICOM_2, stored_values
from sonocad.images.dicom_tags import frame_tags, read_dataset
from sonocad.images.faults import Unusable

# pydicom 3 moved these functions, and MONAI Label's environment may have version 2.
_processing = import_module("pydicom.pixel_data_handlers.util" if PYDICOM_2 else "pydicom.pixels")


def read_pixels(path: Path, tags: Dataset) -> np.ndarray:
    """(frame, row, column, channel) in the modality's units, with MONOCHROME1 not yet inverted."""
    values, space = stored_values(read_dataset(path, pixels=True))
    if space in ("MONOCHROME1", "MONOCHROME2"):
        return _rescale(values, tags)
    if space == "PALETTE COLOR":
        return _palette(tags)[values[..., 0]]
    if space in ("YBR_FULL", "YBR_FULL_422"):  # frame by frame, since the conversion works in floats
        return np.stack([_processing.convert_color_space(frame, "YBR_FULL", "RGB") for frame in values])
    if space in ("RGB", "YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes its own colour transforms
        return values
    raise Unusable("is in a colour space that cannot be read; export it as RGB or grey")


def _rescale(values: np.ndarray, tags: Dataset) -> np.ndarray:
    scales = [frame_tags(tags, frame, "PixelValueTransformationSequence") for frame in range(len(values))]
    if not any(
        scale.get("RescaleSlope") not in (None, 1) or scale.get("RescaleIntercept") or "ModalityLUTSequence" in scale
        for scale in scales
    ):
        return values
    pairs = zip(values, scales, strict=True)
    return np.stack([_processing.apply_modality_lut(frame, scale).astype(np.float32) for frame, scale in pairs])


def _palette(tags: Dataset) -> np.ndarray:
    """The 8-bit RGB colour of every value that can be stored."""
    table = _processing.apply_color_lut(np.arange(2 ** min(tags.BitsStored, 16)), tags)[:, :3]
    if table.dtype == np.uint8:
        return table
    # pydicom heeds the byte order of segmented tables only.
    if "RedPaletteColorLookupTableData" in tags and not tags.file_meta.TransferSyntaxUID.is_little_endian:
        table = table.byteswap()
    return (table >> 8 if table.max() > 255 else table).astype(np.uint8)  # 16 bits may hold 8-bit entries
