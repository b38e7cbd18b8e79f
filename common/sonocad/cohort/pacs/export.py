"""The scans in a folder tree such as a PACS export, and whose they are by their headers. No pixels are read."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from sonocad.cohort.dates import DATE_IN_NAME, possible_days, read_day
from sonocad.cohort.mask_files import pair_masks
from sonocad.cohort.pacs.sides import bare_side, sides_in
from sonocad.errors import ImageError
from sonocad.images import dicom_tags
from sonocad.images.faults import reading
from sonocad.images.formats import format_of, visible_entries

if TYPE_CHECKING:
    from pydicom import Dataset

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_SCANNERS = ("US", "MR", "CT")
_PAPERWORK = re.compile(r"(?i)screen ?(shot|save|capture)|\b(report|worksheet|request|consent)s?\b")
_OWN_OUTPUT = re.compile(r"(masks|overlays)/case-\d{4,}\.(png|nii\.gz)")


@dataclass(kw_only=True, eq=False)
class Exported:
    """A still, a cine or a volume."""

    path: Path
    parts: tuple[str, ...]
    """Of its path within the tree."""
    masks: tuple[Path, ...] = ()
    patient: str = ""
    accession: str = ""
    study: str = ""
    days: frozenset[date] = frozenset()
    """Its day, or each reading of a date such as 04-03-2021 in its path."""
    visit: str = ""
    """Its date as it is written or, failing that, its accession number or study."""
    side: str | None = None
    said: dict[str, str] = field(default_factory=dict)
    """What --pattern reads in its path."""
    modality: str = ""
    """Empty for a file that is not DICOM."""
    series: str = ""
    """For an MR or CT slice or volume, its series' identifier."""
    description: str = ""
    capture: bool = False
    """Whether it is a secondary capture, as screenshots are, and all the scans of some archives."""
    no_scan: bool = False
    page: bool = False
    """Whether its header or the other files of its visit show it to be a screenshot or a document."""
    unreadable: bool = False
    fault: str | None = None
    reason: str = ""
    """Why it is left out, if a row names it and none takes it."""

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders that it lies in, apart from those of sides."""
        return tuple(part for part in self.parts[:-1] if not sides_in(part, of="folder"))


def is_own_output(file: Path) -> bool:
    return bool(_OWN_OUTPUT.fullmatch(f"{file.parent.name}/{file.name}"))


def read_export(folder: Path) -> tuple[list[Exported], list[Path]]:
    """All images under `folder`, and the masks there that belong to none."""
    images = _volumes(list(_walk(folder, (), seen=set())))
    masks, strays = pair_masks(folder, list(dict.fromkeys(image.path for image in images)))
    images = [replace(image, masks=tuple(masks[image.path])) for image in images if image.path in masks]
    # An anonymiser may have given all files one patient and one day.
    named = len({image.patient for image in images if image.modality}) > 1

    def visit(image: Exported) -> tuple[str, frozenset[date] | str]:
        return image.patient, image.days if named and image.days else image.study

    scanned = {visit(image) for image in images if image.modality and not (image.capture or image.no_scan)}
    for image in images:
        # A capture is a scan only where the archive has nothing better of that visit.
        image.page |= image.capture and visit(image) in scanned
        image.no_scan |= image.page or bool(image.capture and scanned and image.modality not in _SCANNERS)
    return images, strays


def _walk(folder: Path, parts: tuple[str, ...], *, seen: set[Path]) -> Iterator[Exported]:
    seen.add(folder.resolve())  # links may form a loop
    with reading(folder):
        entries = [entry for entry in visible_entries(folder) if not is_own_output(entry)]
    for entry in entries:
        image = Exported(path=entry, parts=(*parts, entry.name))
        try:
            if entry.is_dir():
                if entry.resolve() not in seen:
                    yield from _walk(entry, image.parts, seen=seen)
                continue
            with reading(entry):
                kind = format_of(entry) if entry.is_file() else None
                tags = dicom_tags.read_dataset(entry) if kind == "dicom" else None
                if kind is None or not (tags is None or dicom_tags.is_image(tags)):
                    continue
                _describe(image, tags)
        except ImageError as error:
            image.unreadable, image.fault = True, str(error)
        yield image


def _describe(image: Exported, tags: "Dataset | None") -> None:
    def text(keyword: str) -> str:
        return str(tags.get(keyword) or "").strip() if tags else ""

    # An archive names its files as it does its folders, after the patient.
    mentions = [sides_in(part, of="folder") for part in image.parts[:-1]]
    mentions.append(sides_in(image.parts[-1], of="folder" if tags else "file"))
    if tags is None:
        image.visit = next(filter(possible_days, reversed(DATE_IN_NAME.findall(image.name))), "")
        image.days = possible_days(image.visit)
        image.no_scan = bool(re.search(r"(?i)screen ?shot", image.parts[-1]))
    else:
        image.patient, image.accession = text("PatientID"), text("AccessionNumber")
        image.study, image.modality = text("StudyInstanceUID"), text("Modality") or "OT"
        day = read_day(text("StudyDate") or text("AcquisitionDate") or text("ContentDate"))
        image.days, image.visit = frozenset([day] if day else []), str(day or image.accession or image.study)
        image.description, localizer = text("SeriesDescription"), dicom_tags.is_localizer(tags)
        image.series = text("SeriesInstanceUID") if dicom_tags.is_slice(tags) and not localizer else ""
        image.capture = text("SOPClassUID").startswith(_SECONDARY_CAPTURE) and not image.series
        paperwork = _PAPERWORK.search(f"{text('ImageType')} {image.description}")
        image.page = bool(paperwork) or text("ConversionType") == "SD"  # scanned paper
        image.no_scan = image.page or localizer or image.modality not in (*_SCANNERS, "OT")
        mentions += [{side} for side in map(bare_side, (text("ImageLaterality"), text("Laterality"))) if side]
        mentions += [sides_in(words, of="description") for words in (image.description, text("ImageComments"))]
        # The order may be for one side while both were scanned, so it counts last.
        mentions = mentions if any(mentions) else [sides_in(text("StudyDescription"), of="description")]
    # A folder or series of both sides says nothing about one scan. Sources that disagree leave the side unknown.
    named = {side for sides in mentions if len(sides) == 1 for side in sides} - {"both"}
    image.side = named.pop() if len(named) == 1 else None


def _volumes(images: list[Exported]) -> list[Exported]:
    """With the slices of each series as one volume, which their folder stands for."""
    slices = Counter((image.patient, image.series) for image in images if image.series)
    places = {(image.path.parent, image.patient, image.series) for image in images if image.series}
    sharing, spread = Counter(place[0] for place in places), Counter(place[1:] for place in places)
    found = []
    for image in images:
        series, folder = (image.patient, image.series), image.path.parent
        if not image.series or slices[series] == 1:
            found.append(image)
        elif slices.pop(series, None):
            whole = sharing[folder] == spread[series] == 1
            fault = f"The series of {image.name} does not have one folder to itself. Give each series its own."
            found.append(
                replace(image, path=folder, parts=image.parts[:-1] or (".",)) if whole else replace(image, fault=fault)
            )
    return found
