"""Finding the scans that a row names: by --pattern, a DICOM tag, or the whole name of a file or folder."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Literal

from sonocad.cohort.case import Case
from sonocad.cohort.dates import possible_days
from sonocad.cohort.identifiers import folded, spellings, stem, without_zeros
from sonocad.cohort.pacs.export import Exported
from sonocad.cohort.pacs.pattern import Pattern, propose
from sonocad.cohort.pacs.sides import read_side
from sonocad.cohort.tables.cells import identifier, plain
from sonocad.errors import Refusal

Named = Literal["file", "visit", "patient"]
_KEYS = ("accession", "patient")
_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")


class Ambiguous(Exception):
    """Its argument says why a row's scans cannot be told, and the remedy. Paths are quoted, which logs leave out."""


class Index:
    """The scans under each value of one column. 7 finds 007, unless both spellings are in use."""

    def __init__(self, column: str, written: Iterable[str], scans: Iterable[tuple[str, Exported]]) -> None:
        self._column, self._written = column, spellings(written)
        self._scans: dict[str, dict[str, list[Exported]]] = defaultdict(lambda: defaultdict(list))
        self.members: set[Exported] = set()
        for spelling, scan in dict.fromkeys((folded(text), scan) for text, scan in scans):
            self._scans[without_zeros(spelling)][spelling].append(scan)
            self.members.add(scan)

    def __bool__(self) -> bool:
        return not self._scans.keys().isdisjoint(self._written)

    def find(self, cell: str) -> list[Exported]:
        bare, own = without_zeros(cell), folded(cell)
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

    def __init__(self, rows: Sequence[Case], images: Sequence[Exported], pattern: Pattern | None) -> None:
        self._rows, self._all = rows, [image for image in images if not (image.no_scan or image.unreadable)]
        self._written = {key: {_cell(row, key) for row in rows} - {""} for key in (*_KEYS, "image")}
        self._known = {key: set(map(without_zeros, texts)) for key, texts in self._written.items()}
        self._scans = [scan for scan in self._all if not pattern or self._read_path(scan, pattern)]
        self._paths = {folded(image.name): image for image in images if self._written["image"]}
        files = ((end, image) for image in self._paths.values() for end in _ends(image.parts))
        scans = [image for image in self._paths.values() if not image.no_scan]
        folders = ((end, s) for s in scans for depth in range(1, len(s.parts)) for end in _ends(s.parts[:depth]))
        self._files, self._folders = (Index("image", self._written["image"], own) for own in (files, folders))
        # Where headers say whose a scan is, a folder's name does not: a picture beside them is a preview or a logo.
        for source in self._in_pattern, self._in_headers, self._in_names:
            self._by = {key: Index(key, self._written[key], source(key)) for key in _KEYS}
            self._by_name = source == self._in_names
            if any(self._by.values()) or any(scan.said.keys() & _KEYS for scan in self._scans):
                break

    def proposals(self) -> list[str]:
        """Lines that each offer a pattern for these names."""
        return [line for key in _KEYS for line in propose([scan.parts for scan in self._all], key, self._known[key])]

    def find(self, row: Case) -> tuple[list[Exported], Named]:
        """The scans that a row names, of any side and date, and what it is that the row names."""
        accession, patient = (self._by[key].find(_cell(row, key)) for key in _KEYS)
        found, is_file = self._find_image(_cell(row, "image"), accession or patient) if row.name else ([], False)
        if not row.name:
            # The patient stands in for a number only where the anonymiser has removed the numbers.
            numbers = self._by["accession"]
            numbered = bool(numbers) if self._by_name else not numbers.members.isdisjoint(patient)
            found = accession if accession or (numbered and _cell(row, "accession")) else patient
        for scan in found:
            is_identified = scan in self._by["patient"].members or (patient and self._by_name)
            if row.patient and self._by["patient"] and is_identified and scan not in patient:
                raise Ambiguous(f"{scan.name!r} is of another patient, by its header or its path. Correct the row.")
        return found, "file" if is_file else "visit" if accession else "patient"

    def _find_image(self, name: str, own: Sequence[Exported]) -> tuple[list[Exported], bool]:
        """The scans of a file or folder, by the end of its path, and whether it is a file."""
        if name in self._paths:
            return [self._paths[name]], True
        in_folders = self._folders.find(name)
        if whole := [scan for scan in in_folders if folded(scan.name).startswith(f"{name}/")]:
            return whole, False
        # Every patient's folder may have its IM0001, and the sheet may have the path on another machine.
        found = list(dict.fromkeys(self._files.find(name) + in_folders))
        found = [scan for scan in found if scan in own] or found
        longest = next((end for end in _ends(name.split("/")) if end in self._paths), None)
        if not found and longest:
            found = [self._paths[longest]]
        found = found or self._in_another_format(name)
        shared = PurePath(os.path.commonpath([scan.name for scan in found] or [""])).parts
        is_folder = bool(in_folders) and without_zeros(name.split("/")[-1]) in map(without_zeros, shared)
        if len(found) > 1 and not is_folder:
            raise Ambiguous(f"`image` fits both {found[0].name!r} and {found[1].name!r}. Write its whole path.")
        return found, not is_folder

    def _in_another_format(self, name: str) -> list[Exported]:
        """x.jpg for a row that names x.png, unless a row names x.jpg itself."""
        namesakes = self._files.find(stem(name)) if name.endswith(_PICTURES) else []
        return [scan for scan in namesakes if self._written["image"].isdisjoint(_ends(scan.parts))]

    def _read_path(self, scan: Exported, pattern: Pattern) -> bool:
        """Note on the scan what its path says. Of several readings, only those of the sheet's identifiers count."""
        readings = pattern.readings(scan.parts)
        known = [one for one in readings if any(without_zeros(one.get(key, "")) in self._known[key] for key in _KEYS)]
        if len(known) > 1:
            raise Refusal(f"--pattern reads {scan.name!r} both as {known[0]} and as {known[1]}. Write more of it out.")
        scan.said = next(iter(known or readings), {})
        if "side" in scan.said:
            scan.side = read_side(scan.said["side"])
        if "date" in scan.said:
            scan.days, scan.visit = possible_days(scan.said["date"]), scan.said["date"]
        return bool(readings)

    def _in_pattern(self, key: str) -> list[tuple[str, Exported]]:
        return [(scan.said[key], scan) for scan in self._scans if key in scan.said]

    def _in_headers(self, key: str) -> list[tuple[str, Exported]]:
        found = [(getattr(scan, key), scan) for scan in self._scans if getattr(scan, key)]
        # An anonymiser often gives every study the same identifier, which then says nothing.
        constant = len({text for text, _ in found}) == 1 and len({scan.study for _, scan in found}) > 1
        return [] if constant and len(self._known[key]) > 1 else found

    def _in_names(self, key: str) -> list[tuple[str, Exported]]:
        """The scans whose whole stem, or the whole name of one of whose folders, is an identifier of the sheet."""
        needed, labels = not all(row.name for row in self._rows), {folded(row.label or "") for row in self._rows}
        # A level whose folders are all named after classes, such as 0 and 1, names no patients.
        levels = {d for scan in self._scans for d, name in enumerate(scan.parts[:-1]) if folded(name) not in labels}
        found, depths, places, disputed = [], set(), defaultdict(set), False
        for scan in self._scans:
            names = {depth: name for depth, name in enumerate(scan.parts[:-1]) if depth in levels}
            if needed or not stem(scan.parts[-1]).isdecimal():
                names[-1] = stem(scan.parts[-1])
            # An archive counts its folders from 00000001, so the numbers around DICOM files must fit exactly.
            own = {d: n for d, n in names.items() if without_zeros(n) in self._known[key]}
            own = {d: n for d, n in own.items() if not (scan.modality and n.isdecimal()) or n in self._written[key]}
            if own:
                depth, name = next(iter(own.items()))
                found.append((name, scan))
                disputed |= len(set(map(without_zeros, own.values()))) > 1
                if name.isdecimal():  # a counter stands at a second level, or starts again in each folder
                    places[without_zeros(name)].add(scan.folders if depth == -1 else ())
                    depths.add(depth)
        if needed and (disputed or len(depths) > 1 or any(len(own) > 1 for own in places.values())):
            problem = f"The names of several folders or files fit `{key}`, and some may only count the scans."
            raise Refusal("\n".join([f"{problem} Say which is meant with --pattern.", *self.proposals()]))
        return found


def _cell(row: Case, column: str) -> str:
    if column == "image":
        path = row.name and folded(PurePath(row.name.replace("\\", "/")).as_posix())
        return plain(path) if plain(path).isdecimal() else path
    return identifier((row.patient if column == "patient" else row.extra.get(column)) or "")


def _ends(parts: Sequence[str]) -> Iterator[str]:
    """Each end of a path, the longest first, with and without its extension."""
    for start in range(len(parts)):
        yield from ("/".join((*parts[start:-1], name)) for name in (parts[-1], stem(parts[-1])))
