"""The scans in a folder that comes without a table."""

from pathlib import Path

from sonocad.cohort.case import Case, Cohort, Unmatched
from sonocad.cohort.mask_files import FEW_VALUED, MASK_NAME, SCAN_FOLDERS, STRAY, has_few_values, pair_masks
from sonocad.cohort.pacs.export import is_own_output, read_export
from sonocad.cohort.tables.cells import plain
from sonocad.images import find_images

_NOT_READ = {".gif", ".heic", ".jp2", ".webp"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_PAGE = "taken for a screenshot or a document (to use one, name it in a table)"
_OTHER_FORMAT = "in a format that sonocad does not read (export such scans as PNG, DICOM or NIfTI)"


def scans_in(folder: Path) -> tuple[dict[Path, list[Path]], list[Unmatched]]:
    """Each scan with its masks, and the other files that a user may have taken for scans."""
    files = [file for file in find_images(folder) if not is_own_output(file)]
    # Only headers count here: a picture named `Screenshot` is how many people save a scan.
    pages = {image.path for image in read_export(folder)[0] if image.page}
    left = {_PAGE: [file for file in files if file in pages]}
    scans, left[STRAY] = pair_masks(folder, [file for file in files if file not in pages])
    left[_OTHER_FORMAT] = [file for file in folder.rglob("[!.]*") if file.suffix.lower() in _NOT_READ]
    left[FEW_VALUED] = list(filter(has_few_values, scans))
    for file in left[FEW_VALUED]:
        del scans[file]
    return scans, [Unmatched("file", reason, list(map(str, own))) for reason, own in left.items() if own]


def read_class_folders(folder: Path) -> Cohort:
    """A folder's scans, each labelled with its outermost subfolder, apart from `images` and those of a split."""
    scans, unmatched = scans_in(folder)
    names = {scan: scan.relative_to(folder) for scan in scans}
    is_split = any(part.casefold() in ("train", "training") for name in names.values() for part in name.parts[:-1])
    no_class = {*SCAN_FOLDERS, *_SPLITS} if is_split else set(SCAN_FOLDERS)
    cases = []
    for scan, name in names.items():
        label = next((plain(part) for part in name.parts[:-1] if part.casefold() not in no_class), None)
        cases.append(Case(name=name.as_posix(), image=scan, where=str(scan), masks=tuple(scans[scan]), label=label))
    if any(case.label for case in cases):
        for case in cases:
            case.fault = None if case.label else "lies in no class's subfolder. Move it into one."
    problems = [
        f"{mask} is named like a mask, but its image is missing. Add it, or move the mask."
        for left in unmatched
        for mask in left.places
        if left.reason == STRAY and MASK_NAME.fullmatch(Path(mask).name.casefold())
    ]
    return Cohort(source=folder, cases=cases, problems=problems, unmatched=unmatched)
