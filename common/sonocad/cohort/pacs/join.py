"""Joining a sheet of patients to a folder tree. Where two readings are possible, neither is taken."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path

from sonocad.cohort.case import Case, Cohort, Unmatched
from sonocad.cohort.dates import read_dates
from sonocad.cohort.identifiers import folded, without_zeros
from sonocad.cohort.mask_files import FEW_VALUED, STRAY, has_few_values
from sonocad.cohort.pacs.export import Exported, read_export
from sonocad.cohort.pacs.matching import Ambiguous, Matcher, Named
from sonocad.cohort.pacs.pattern import Pattern
from sonocad.cohort.pacs.sides import SIDES, bare_side, header_side, read_side, twin_side
from sonocad.cohort.tables.table import column_key
from sonocad.errors import Refusal

_NO_ROW = "that no row names"
_NO_NAME = f"{_NO_ROW} (--pattern says where in a name the identifier is)"
_NO_SCAN = "taken for a screenshot, a document or another kind of image"
_OTHER_DAY = "of a day that no row of the patient has (if the sheet's dates are not the scans', add --column date=)"
_OTHER_SIDE = "of a side that no row of the patient has"
_NO_SIDE = "with no side, or two, in the header and the path (if a row holds for all its scans, add --column side=)"
_TELL_APART = "Tell them apart with a column `side`, `date`, `accession` or `image`, or name yours with --column."


def join(
    cohort: Cohort, folder: Path, *, pattern: Pattern | None, settled: Mapping[str, str], with_unreadable: bool = False
) -> None:
    """Put a case for each of its scans in the place of each row, and note what is left over on either side.

    Args:
        settled: The value of `side` that --where keeps, or "" for `side` or `date` if a label holds for all.
        with_unreadable: Give a file that is too broken to say whose it is a faulty case, since it may be a row's.
    """
    if not folder.is_dir():
        raise Refusal(f"--images {folder} is not a folder. Give the folder that holds the scans.")
    rows = cohort.cases
    for row in rows:
        row.masks = tuple(_find_mask(mask, cohort.source.parent, folder) for mask in row.masks)
    images, strays = read_export(folder)
    named_masks = {mask.resolve() for row in rows for mask in row.masks}
    images = [image for image in images if not (named_masks and image.path.resolve() in named_masks)]
    matcher, sheet = Matcher(rows, images, pattern), _Sheet(rows, settled)
    cases: list[tuple[Exported | None, Case]] = []
    left: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        try:
            scans, doubt = sheet.narrow(row, *matcher.find(row))
        except Ambiguous as error:
            scans, doubt = [], str(error)
        fault = " ".join(filter(None, (row.fault, doubt))) or None
        cases += [(scan, sheet.case(row, scan, fault)) for scan in scans]
        if fault and not scans:
            cases.append((None, replace(row, name="", image=folder, label=None, fault=fault)))
        elif not scans:
            left["row", "with no scan in the folder of --images"].append(row.where)
    used, cohort.cases = {scan for scan, _ in cases}, _one_row_each(cases)
    for image in (image for image in images if image not in used):
        if image.unreadable and with_unreadable:
            cohort.cases.append(Case(name=image.name, image=image.path, where=str(image.path), fault=image.fault))
        elif image.unreadable or image.no_scan:
            left["file", "that cannot be read" if image.unreadable else _NO_SCAN].append(str(image.path))
        elif image.reason == FEW_VALUED or (len(images) < 3 * len(used) and has_few_values(image.path)):
            left["file", FEW_VALUED].append(str(image.path))  # the bound spares a large archive from decoding
        else:
            left["scan", image.reason or (_NO_ROW if image.modality else _NO_NAME)].append(str(image.path))
    left["file", STRAY] = [str(mask) for mask in strays if mask.resolve() not in named_masks]
    cohort.unmatched = [Unmatched(*key, places) for key, places in left.items() if places]
    if not cases:
        problem = (
            f"No row of {cohort.source} fits a scan in {folder} by a DICOM tag or a whole name. Give a --pattern for "
            "the names, or name another column with --column patient=NAME, accession=NAME or image=NAME."
        )
        proposals = [] if any(image.reason for image in images) else matcher.proposals()
        raise Refusal("\n".join([problem, *(proposals or map(str, cohort.unmatched))]))
    if settled.get("side") != "" and (doubt := sheet.doubt_of_sides(cohort)):
        cohort.problems.append(doubt)


def _find_mask(mask: Path, beside_table: Path, folder: Path) -> Path:
    """A mask's path starts at the table or, if no such file is there, at the folder of the scans."""
    places = [mask, folder / mask.relative_to(beside_table)] if mask.is_relative_to(beside_table) else [mask]
    return next(filter(os.path.exists, places), mask)


class _Sheet:
    """What the rows say of sides and visits."""

    def __init__(self, rows: Sequence[Case], settled: Mapping[str, str]) -> None:
        self._rows, self._settled = rows, settled
        self._sided = any("side" in row.extra for row in rows)
        self._has_patients = any(row.patient for row in rows)
        self._labelled: list[tuple[Case, list[Exported]]] = []

    @cached_property
    def _days(self) -> dict[int, date]:
        dated = [row for row in self._rows if row.date]
        return dict(zip(map(id, dated), read_dates(dated), strict=True))

    def narrow(self, row: Case, found: list[Exported], named: Named) -> tuple[list[Exported], str | None]:
        """The scans of the row's day and side, and why they cannot have its label, if so."""
        for scan in found:
            scan.reason = scan.reason or (FEW_VALUED if has_few_values(scan.path) else _OTHER_DAY)
        found = [scan for scan in found if scan.reason != FEW_VALUED]
        if named == "file" or not found:
            return found, None
        scans, day = found, self._days.get(id(row))
        row.date = str(day) if day else None
        if day and any(scan.days for scan in scans):
            scans = [scan for scan in scans if day in scan.days]
        if self._sided:
            side = read_side(row.extra.get("side", "")) or None
            # A code of the user's own, such as 1 and 2, serves where --pattern reads the same code.
            if side not in (None, "both", *SIDES) and not any(scan.side not in (None, *SIDES) for scan in found):
                return scans, f"`side` is {row.extra['side']!r}. Write left, right or both."
            for scan in scans:
                scan.reason = _OTHER_SIDE if scan.side else _NO_SIDE
            scans = [scan for scan in scans if side in ("both", scan.side)]
        if len(scans) > 1 and (row.masks or row.roi or row.box or row.frame is not None):
            return scans, f"Its mask, region or frame is of one scan, but it fits {len(scans)}. Name that in `image`."
        if not (row.label and scans):
            return scans, None
        self._labelled.append((row, scans))
        # Without a date or a study, only its folder tells one visit from another.
        visits = {scan.visit or scan.folders for scan in scans}
        if len(visits) > 1 and named != "visit" and "date" not in self._settled:
            return scans, (
                f"The patient has scans of {len(visits)} visits or folders, and the row does not tell them apart. Give "
                "it a `date` or an `accession`, name one folder in `image`, or add --column date= if it holds for all."
            )
        return scans, None

    def doubt_of_sides(self, cohort: Cohort) -> str | None:
        """Why the labels may be of one side alone, if so. That is a doubt about the whole column."""
        side = twin_side(column_key(cohort.label_column), list(map(column_key, cohort.headers)))
        kept = self._settled.get("side")
        sides = {read_side(kept)} if kept else {scan.side for _, scans in self._labelled for scan in scans}
        if not side:  # without a twin column, only scans that are known to be of the other side raise the doubt
            side, sides = header_side(cohort.label_column), sides & SIDES
        if side and sides - {side}:
            return (
                f"The labels in {cohort.label_column!r} seem to be of the {side} side, but not all their scans are. "
                f"Add --where side={side}, or --column side= if they hold for both sides."
            )
        if self._sided or kept:
            return None
        remedy = "Add --column side=NAME, --where side=left (or right), or --column side= if a label holds for both."
        for row, scans in self._labelled:
            words = {word for scan in scans for word in re.findall(r"[^\W\d_]{2,}", scan.parts[-1])}
            if len({scan.side for scan in scans}) > 1 or (len(scans) > 1 and set(map(bare_side, words)) >= SIDES):
                return f"{row.where}: its scans differ in side, and the row does not say which it is about. {remedy}"
        if any(scans[0].side or len(scans) > 1 for _, scans in self._labelled):
            for column in dict.fromkeys(column for row in self._rows for column in row.extra):
                cells = [read_side(row.extra.get(column, "")) for row in self._rows]
                if set(cells) >= SIDES and 3 * sum(cell in SIDES for cell in cells) >= 2 * len(cells):
                    return f"The column {column!r} seems to say which side a row is about. {remedy}"
        return None

    def case(self, row: Case, scan: Exported, fault: str | None) -> Case:
        patient = row.patient
        # The header has the zeros that the sheet may have lost.
        if self._has_patients and (not patient or without_zeros(patient) == without_zeros(scan.patient)):
            patient = max(patient or "", scan.patient, key=len) or None
        day = row.date or (min(scan.days) if len(scan.days) == 1 else None)
        # With these, --where can choose among modalities, among the series of an MR study, and between the sides.
        kinds = {"modality": scan.modality, "series": scan.series and scan.description, "side": scan.side}
        own = {key: text for key, text in row.extra.items() if not (key == "side" and read_side(text) == "both")}
        return replace(
            row,
            name=scan.name,
            image=scan.path,
            masks=row.masks or (() if row.dotted else scan.masks),
            label=None if fault else row.label,
            patient=patient or scan.said.get("patient"),
            date=str(day) if day else None,
            extra={column: text for column, text in kinds.items() if text} | own,
            fault=fault or scan.fault,
        )


def _one_row_each(cases: Sequence[tuple[Exported | None, Case]]) -> list[Case]:
    """One case for a scan that fits several rows, unless they are about different frames or regions of it."""
    kept: dict[object, Case] = {}
    for scan, case in cases:
        first = kept.setdefault((scan or id(case), case.frame, case.roi, case.box, case.masks), case)
        if first is case:
            continue
        first.extra = dict(pair for pair in first.extra.items() if pair in case.extra.items())
        first.site = first.site if first.site == case.site else None
        columns = "label", "patient", "fold", "date"
        differing = [c for c in columns if folded(str(getattr(first, c))) != folded(str(getattr(case, c)))]
        if not first.fault and (case.fault or differing):
            why = f"cannot be used. {case.fault}" if case.fault else f"has another `{differing[0]}`. {_TELL_APART}"
            first.label, first.fault = None, f"{first.name} also fits row {case.where.rpartition(' ')[2]}, which {why}"
    return list(kept.values())
