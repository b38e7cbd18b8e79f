"""Which files are images, and of what format."""

import re
from pathlib import Path
from typing import Literal

from sonocad.images.dicom_tags import has_dicom_magic

Format = Literal["raster", "dicom", "nifti", "nrrd", "metaimage", "video"]

_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "raster": (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff"),
    "dicom": (".dcm", ".dicom"),
    "nifti": (".nii", ".nii.gz"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
    "video": (".mp4", ".m4v", ".mov", ".avi", ".mpg", ".mpeg", ".wmv", ".mkv", ".webm"),
}
_CLUTTER = ("thumbs.db", "dicomdir", "__macosx")


def format_of(file: Path) -> Format | None:
    """By extension, else by DICOM's magic: archives name their files `IM0001` or `1.2.840.1`."""
    for name, suffixes in _SUFFIXES.items():
        if file.name.lower().endswith(suffixes):
            return name
    return "dicom" if has_dicom_magic(file) else None


def visible_entries(folder: Path) -> list[Path]:
    """The folder's files and subfolders, `2` before `10`, without what systems and archives leave there."""
    entries = (e for e in folder.iterdir() if not e.name.startswith(".") and e.name.lower() not in _CLUTTER)
    return sorted(entries, key=_natural_key)


def _natural_key(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
