"""Joining a sheet of patients to a folder tree. Where two readings are possible, neither is taken."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from sonocad.cohort.case import Case, Cohort, Unmatched
from sonocad.cohort.dates import read_dates
from sonocad.cohort.identifiers import folded, without_zeros, words
from sonocad.cohort.pacs.export import NO_SCAN, STRAY, Exported, read_export
from sonocad.cohort.pacs.matching import Match, Matcher
from sonocad.cohort.pacs.sides import bare_side, read_side, sides_in
from sonocad.errors import Refusal

_ROWS = "with no scan in the folder of --images"
_NO_ROW = "that no row names"
_OTHER_DAY = "of a day that no row of the patient has (if the sheet's dates are not the scans', add --column date=)"
_OTHER_SIDE = "of a side that no row of the patient has"
_NO_SIDE = "with no side, or two, in the header and the path (if a row holds for all its scans, add --column side=)"
_UNREADABLE = "that cannot be read"
_TELL_APART = "Tell them apart with a column `side`, `date`, `accession` or `image`, or name yours with --column."
_MUST_AGREE = ("label", "patient", "fold", "date")


def join(cohort: Cohort, folder: Path, *, waived: Collection[str] = (), with_unreadable: bool = False) -> None:
    """Put a case for each of its scans in the place of each row, and note what is left over on either side.

    Args:
        waived: Of `side` and `date`, those in which the user has said that a row holds for all.
        with_unreadable: Give a file that is too broken to say whose it is a faulty case, since it may be a row's.
    """
    if not folder.is_dir():
        raise Refusal(f"--images {folder} is not a folder. Give the folder that holds the scans.")
    rows = cohort.cases
    images, strays = read_export(folder)
    named_masks = {mask.resolve() for row in rows for mask in row.masks}
    images = [image for image in images if not (named_masks and image.path.resolve() in named_masks)]
    matches = list(map(Matcher(rows, images).find, rows))
    sheet = _Sheet(rows, waived, needs_dates=any(match.scans and match.names != "file" for match in matches))
    cases: list[tuple[Exported | None, Case]] = []
    left: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row, match in zip(rows, matches, strict=True):
        scans, fault = sheet.narrow(row, match)
        fault = " ".join(filter(None, (row.fault, fault))) or None
        cases += [(scan, sheet.case(row, scan, fault)) for scan in scans]
        if fault and not scans:
            cases.append((None, replace(row, name="", image=folder, label=None, fault=fault)))
        elif not scans:
            left["row", _ROWS].append(row.where)
    used = {scan for scan, _ in cases if scan}
    broken = []
    for image in images:
        if image not in used and image.unreadable and with_unreadable:
            broken.append(Case(name=image.name, image=image.path, where=str(image.path), fault=image.fault))
        elif image not in used:
            reason = _UNREADABLE if image.unreadable else NO_SCAN if image.no_scan else sheet.near.get(image, _NO_ROW)
            left["file" if image.unreadable or image.no_scan else "scan", reason].append(str(image.path))
    left["file", STRAY] = [str(mask) for mask in strays if mask.resolve() not in named_masks]
    cohort.unmatched = [Unmatched(*key, places) for key, places in left.items() if places]
    if not cases:
        raise Refusal(
            [
                f"No row of {cohort.source} fits a scan in {folder}. Name the column with the PatientID, the accession "
                "number or the file's name: --column patient=NAME, accession=NAME or image=NAME.",
                *(str(part) for part in cohort.unmatched),
            ]
        )
    cohort.cases = _one_row_each(cases) + broken


class _Sheet:
    """What the rows say of sides and visits."""

    def __init__(self, rows: Sequence[Case], waived: Collection[str], *, needs_dates: bool) -> None:
        self._waived = waived
        dated = [row for row in rows if row.date and needs_dates]
        self._days = dict(zip(map(id, dated), read_dates(dated), strict=True))
        self._sided = any("side" in row.extra for row in rows)
        self._has_patients = any(row.patient for row in rows)
        sides = defaultdict(list)
        for row in rows:
            for column, text in row.extra.items():
                sides[column].append(text)
        self._like_sides = [column for column, own in sides.items() if _are_sides(own, rows=len(rows))]
        self.near: dict[Exported, str] = {}
        """Why a scan of a patient in the sheet was not given to a row."""

    def narrow(self, row: Case, match: Match) -> tuple[list[Exported], str | None]:
        """The scans of the row's day and side, and why they cannot have its label, if so."""
        scans, day = match.scans, self._days.get(id(row))
        if match.names == "file" or not scans:
            return scans, match.fault
        if day and any(scan.day for scan in scans):
            self.near |= {scan: _OTHER_DAY for scan in scans if scan not in self.near}
            scans = [scan for scan in scans if day in (scan.day, scan.other_day)]
        if self._sided:
            if (side := read_side(cell := row.extra.get("side", ""))) is None and cell:
                return scans, f"`side` is {cell!r}. Write left, right or both."
            self.near |= {scan: _OTHER_SIDE if scan.side else _NO_SIDE for scan in scans}
            scans = [scan for scan in scans if side in ("both", scan.side)]
        if len(scans) > 1 and (row.masks or row.roi or row.box or row.frame is not None):
            return scans, f"Its mask, region or frame is of one scan, but it fits {len(scans)}. Name that in `image`."
        if not (row.label and scans):
            return scans, None
        if self._like_sides and not self._sided and "side" not in self._waived and (len(scans) > 1 or scans[0].side):
            return scans, (
                f"The column {self._like_sides[0]!r} seems to say which side the row is about. Name it with --column "
                f"side=NAME, or add --column side= if a row holds for both sides."
            )
        one_day = day and scans[0].day and all(scan.day == scans[0].day for scan in scans)
        settled = match.names == "visit" or "date" in self._waived or one_day
        if not settled and (visits := len(set(map(_visit, scans)))) > 1:
            return scans, (
                f"The patient has scans of {visits} visits or folders, and the row does not tell them apart. Give it a "
                "`date` or an `accession`, name one folder in `image`, or add --column date= if a row holds for all."
            )
        return scans, None

    def case(self, row: Case, scan: Exported, fault: str | None) -> Case:
        patient = row.patient
        # The header has the zeros that the sheet may have lost.
        if self._has_patients and (not patient or without_zeros(patient) == without_zeros(scan.patient)):
            patient = max(patient or "", scan.patient, key=len) or None
        day = self._days.get(id(row)) or row.date or (scan.day if scan.modality else None)
        # With these, --where can choose among modalities, and among the series of an MR study.
        kinds = {"modality": scan.modality, "series": scan.series and scan.description}
        return replace(
            row,
            name=scan.name,
            image=scan.path,
            masks=row.masks or (() if row.dotted else scan.masks),
            label=None if fault else row.label,
            patient=patient,
            date=str(day) if day else None,
            extra={column: text for column, text in kinds.items() if text} | row.extra,
            fault=fault or scan.fault,
        )


def _are_sides(texts: Sequence[str], *, rows: int) -> bool:
    """A few other cells may be among them. Grades A to D are not sides, nor is a note here and there that names one."""
    cells = list(map(read_side if 2 * len(texts) > rows else bare_side, texts))
    named = {"left", "right"}.intersection(cells)
    return len(named) == 2 and 3 * cells.count(None) <= len(cells) if None in cells else bool(named)


def _visit(scan: Exported) -> object:
    """Without a date or a study, only its folder tells one visit from another. Folders of sides do not."""
    folders = (word for part in scan.parts[:-1] for word in words(part) if not sides_in(word, of="folder"))
    return (scan.modality and (scan.day or scan.accession or scan.study)) or (scan.day, *folders)


def _one_row_each(cases: Sequence[tuple[Exported | None, Case]]) -> list[Case]:
    """One case for a scan that fits several rows, unless they are about different frames or regions of it."""
    kept: dict[object, Case] = {}
    for scan, case in cases:
        first = kept.setdefault((scan or id(case), case.frame, case.roi, case.box, case.masks), case)
        if first is case:
            continue
        first.extra = dict(pair for pair in first.extra.items() if pair in case.extra.items())
        first.site = first.site if first.site == case.site else None
        differing = [c for c in _MUST_AGREE if folded(str(getattr(first, c))) != folded(str(getattr(case, c)))]
        if not first.fault and (case.fault or differing):
            why = f"cannot be used. {case.fault}" if case.fault else f"has another `{differing[0]}`. {_TELL_APART}"
            first.label, first.fault = None, f"{first.name} also fits row {case.where.rpartition(' ')[2]}, which {why}"
    return list(kept.values())
