"""Finding the scans that one row of a sheet names, by DICOM identifier or by the names of files and folders."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from sonocad.cohort.case import Case
from sonocad.cohort.identifiers import folded, named_in, numbers_in, spellings, undated, without_zeros, words
from sonocad.cohort.mask_names import stem
from sonocad.cohort.pacs.export import Exported
from sonocad.cohort.tables.cells import plain
from sonocad.errors import Refusal


class Ambiguous(Exception):
    """Its argument says why a row's scans cannot be told, and the remedy. Paths are quoted, which logs leave out."""


@dataclass(frozen=True)
class Match:
    """The scans that a row names, of any side and date."""

    scans: list[Exported]
    names: Literal["file", "visit", "patient"] = "patient"
    fault: str | None = None


class Identifiers:
    """The scans under each value of one column. 7 finds 007, unless both spellings are in use."""

    def __init__(self, column: str, written: Iterable[str], scans: Iterable[tuple[str, Exported]]) -> None:
        self._column, self._written = column, spellings(written)
        self._scans: dict[str, dict[str, list[Exported]]] = defaultdict(lambda: defaultdict(list))
        for identifier, scan in scans:
            if identifier:
                self._scans[without_zeros(identifier)][folded(identifier)].append(scan)

    def __bool__(self) -> bool:
        return not self._scans.keys().isdisjoint(self._written)

    def knows(self, identifier: str) -> bool:
        return without_zeros(identifier) in self._written

    def find(self, identifier: str) -> list[Exported]:
        bare, own = without_zeros(identifier), folded(identifier)
        found = self._scans.get(bare, {})
        if len(self._written[bare]) > 1 or (own != bare and own in found):
            return found.get(own, [])
        if len(found) > 1:
            raise Ambiguous(
                f"`{self._column}` fits {len(found)} identifiers that differ only in their leading zeros. Write it "
                "with its zeros, in a cell that is formatted as text, and give the other one a row too."
            )
        return next(iter(found.values()), [])


class Matcher:
    """Looks rows up by `image`, else by `accession`, else by `patient`."""

    def __init__(self, rows: Sequence[Case], images: Sequence[Exported]) -> None:
        scans = [image for image in images if not (image.no_scan or image.unreadable)]
        self._files = _Files([row.name for row in rows if row.name], images)
        written = {column: [text for row in rows if (text := _cell(row, column))] for column in _OF_SCANS}
        self._by = {
            column: Identifiers(column, written[column], _in_headers(scans, _OF_SCANS[column], written[column]))
            for column in written
        }
        # Where headers say whose a scan is, a folder's name does not: a picture beside them is a preview or a logo.
        self._by_header = any(self._by.values())
        if not self._by_header:
            # Rows that name their files need no more than that.
            needed = not all(row.name for row in rows)
            self._by = {
                column: Identifiers(column, map(_as_in_names, texts), _in_names(scans if needed else (), texts))
                for column, texts in written.items()
            }

    def find(self, row: Case) -> Match:
        try:
            return self._find(row)
        except Ambiguous as doubt:
            return Match([], "file", str(doubt))

    def _find(self, row: Case) -> Match:
        is_folder = False
        accession, patient = (self._look_up(row, column) for column in _OF_SCANS)
        if row.name:
            found, is_folder = self._files.find(row.name)
            # Every patient's folder may have its IM0001.
            if own := [scan for scan in found if scan in (accession or patient)]:
                found = own
            if len({scan.path for scan in found}) > 1 and not is_folder:
                raise Ambiguous(
                    f"`image` fits {len(found)} files, such as {found[0].name!r} and {found[1].name!r}. "
                    "Write its path within the folder of --images."
                )
        else:
            # The patient stands in for a number only where the anonymiser has removed the numbers.
            numbered = any(scan.accession for scan in patient) if self._by_header else self._by["accession"]
            found = accession if accession or (numbered and _cell(row, "accession")) else patient
        if self._by_header and row.patient and (patients := self._by["patient"]):
            for scan in found:
                if scan.patient and scan not in patient and (patient or patients.knows(scan.patient)):
                    raise Ambiguous(f"{scan.name!r} is of another patient, by its PatientID. Correct the row.")
        return Match(found, "file" if row.name and not is_folder else "visit" if accession else "patient")

    def _look_up(self, row: Case, column: str) -> list[Exported]:
        text = _cell(row, column)
        return self._by[column].find(text if self._by_header else _as_in_names(text)) if text else []


_OF_SCANS: dict[str, Callable[[Exported], str]] = {
    "accession": lambda scan: scan.accession,
    "patient": lambda scan: scan.patient,
}


def _cell(row: Case, column: str) -> str:
    return plain((row.patient if column == "patient" else row.extra.get(column)) or "")


def _as_in_names(identifier: str) -> str:
    return " ".join(words(identifier))


def _in_headers(
    scans: Sequence[Exported], read: Callable[[Exported], str], written: Sequence[str]
) -> list[tuple[str, Exported]]:
    found = [(read(scan), scan) for scan in scans if read(scan)]
    # An anonymiser often gives every study the same identifier, which then says nothing.
    constant = len({text for text, _ in found}) == 1 and len({scan.study for _, scan in found}) > 1
    return [] if constant and len(set(written)) > 1 else found


def _in_names(scans: Sequence[Exported], written: Sequence[str]) -> list[tuple[str, Exported]]:
    known, exact = {words(without_zeros(text)) for text in written}, set(written)
    found: dict[int | None, list[tuple[str, Exported]]] = defaultdict(list)
    places: dict[int, dict[str, set[tuple[str, ...]]]] = defaultdict(lambda: defaultdict(set))
    for scan in scans if known else ():
        for depth, part in enumerate((*scan.parts[:-1], stem(scan.parts[-1]))):
            if (text := " ".join(named_in(part, known))).isdecimal():
                if scan.modality and text not in exact:  # an archive counts its folders from 00000001
                    continue
                level = -1 if depth == len(scan.parts) - 1 else depth
                found[level].append((text, scan))
                places[level][without_zeros(text)].add(scan.parts[:depth])
            elif text:
                found[None].append((text, scan))
    if not places:
        return list(dict.fromkeys(found[None]))
    # In 7/1.png either number could be the patient. An identifier stands at the level of the tree that has most of
    # them, and has each in one place, whereas a counter starts again in every folder.
    once = {level: sum(len(own) == 1 for own in numbers.values()) for level, numbers in places.items()}
    best = max(places, key=lambda level: (once[level], len(places[level])))
    if len(places[best]) < max(map(len, places.values())):
        first, second = (found[level][0][1].name for level in (best, max(places, key=lambda own: len(places[own]))))
        raise Refusal(
            f"The identifiers are bare numbers, which fit names at two levels of the folder tree, as in {first} and "
            f"{second}. Add a column `image` with each row's file or folder."
        )
    numbers = {" ".join(own) for own in known}
    if counted := _counted(found[best], best, places[best], numbers) or _run_on(found[best], best, scans, len(known)):
        raise Refusal(
            f"The identifiers are bare numbers, and the number in a name such as {counted.name} may only count the "
            "scans. Add a column `image` with each row's file or folder."
        )
    return list(dict.fromkeys(found[None] + found[best]))


def _counted(
    found: Sequence[tuple[str, Exported]], level: int, places: dict[str, set[tuple[str, ...]]], known: set[str]
) -> Exported | None:
    """A scan whose number may be a counter, since it recurs in many folders or they are numbered like patients."""
    homes, once = set().union(*places.values()), sum(len(own) == 1 for own in places.values())
    folders, disputed = set(), None
    for text, scan in found:
        if len(places[number := without_zeros(text)]) >= max(3, len(places)):
            return scan
        for depth, folder in enumerate(scan.parts[:level]):
            folders |= (numbers := numbers_in(folder) & known)
            if numbers and number not in numbers:
                if scan.parts[:depth] in homes:  # 7/1.png beside 8.png
                    return scan
                disputed = scan
    return disputed if 2 * len(folders) > once else None


def _run_on(
    found: Sequence[tuple[str, Exported]], level: int, scans: Sequence[Exported], patients: int
) -> Exported | None:
    """A scan whose number may count on from folder to folder, since there are enough folders to be the patients'."""
    folders = {words(undated("/".join(scan.parts[:level]))) for scan in scans if len(scan.parts) > level + 1}
    if len(folders) < max(5, patients / 2):
        return None
    unconfirmed = (scan for text, scan in found if without_zeros(text) not in numbers_in("/".join(scan.parts[:level])))
    return next(unconfirmed, None)


class _Files:
    """Finds a file or folder by the end of its path, with or without its extension."""

    def __init__(self, written: Sequence[str], images: Sequence[Exported]) -> None:
        self._files: dict[tuple[str, ...], list[Exported]] = defaultdict(list)
        self._folders: dict[tuple[str, ...], dict[tuple[str, ...], list[Exported]]] = defaultdict(dict)
        self._whole = {}
        images = images if written else ()
        for image in images:
            parts = tuple(map(folded, image.parts))
            self._whole[parts] = image
            for start in range(len(parts)):
                for name in {parts[-1], stem(parts[-1])}:
                    self._files[*parts[start:-1], name].append(image)
                for end in range(start + 1, len(parts)) if not image.no_scan else ():
                    self._folders[parts[start:end]].setdefault(parts[:end], []).append(image)
        self._numbers = Identifiers("image", map(plain, written), ((stem(one.parts[-1]), one) for one in images))
        self._folder_names = {without_zeros(part) for image in images for part in image.parts[:-1]}

    def find(self, name: str) -> tuple[list[Exported], bool]:
        """The scans, and whether they are those of one folder."""
        parts = tuple(map(folded, PurePosixPath(name.replace("\\", "/")).parts))
        if parts in self._whole:
            return [self._whole[parts]], False
        if parts in (folders := self._folders.get(parts, {})):
            return folders[parts], True
        if found := self._numbers.find(plain(name)) or self._files.get(parts):
            # 7 may be the folder 007, and not the seventh scan in another.
            if (bare := without_zeros(plain(name))) in self._folder_names:
                for scan in found:
                    if bare not in map(without_zeros, scan.parts[:-1]):
                        raise Ambiguous(
                            f"`image` fits both a folder and the file {scan.name!r}. Write its path within the folder "
                            "of --images."
                        )
            return found, False
        if folders:
            return [scan for own in folders.values() for scan in own], len(folders) == 1
        # A path from the machine where the sheet was made.
        ends = (parts[start:] for start in range(len(parts)))
        return next(([self._whole[end]] for end in ends if end in self._whole), []), False
