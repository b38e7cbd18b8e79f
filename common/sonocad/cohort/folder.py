"""The scans in a folder that comes without a sheet."""

from pathlib import Path

from sonocad.cohort.case import Unmatched
from sonocad.cohort.mask_names import pair_masks
from sonocad.cohort.pacs.export import STRAY, is_own_output, read_export
from sonocad.images import find_images

_NOT_READ = {".avi", ".gif", ".heic", ".jp2", ".mha", ".mhd", ".mov", ".mp4", ".mpg", ".webp", ".wmv"}
_PAGE = "taken for a screenshot or a document (to use one, name it in a table)"
_OTHER_FORMAT = "in a format that sonocad does not read (export such scans as PNG, DICOM or NIfTI)"


def scans_in(folder: Path) -> tuple[dict[Path, list[Path]], list[Unmatched]]:
    """Each scan with its masks, and the other files that a user may have taken for scans."""
    files = [file for file in find_images(folder) if not is_own_output(file)]
    # Only headers count here: a picture named `Screenshot` is how many people save a scan.
    pages = {image.path for image in read_export(folder)[0] if image.page}
    left = {_PAGE: [file for file in files if file in pages]}
    scans, left[STRAY] = pair_masks([file for file in files if file not in pages])
    left[_OTHER_FORMAT] = [file for file in folder.rglob("[!.]*") if file.suffix.lower() in _NOT_READ]
    return scans, [Unmatched("file", reason, list(map(str, own))) for reason, own in left.items() if own]
