"""The parts of a cohort that get figures of their own. Their names go into files that are passed around."""

import re
from collections import defaultdict
from collections.abc import Sequence

from sonocad.cohort import Case
from sonocad.cohort.case import HARMLESS_COLUMNS, have_patients
from sonocad.cohort.folds import MOST_HELD_OUT
from sonocad.cohort.tables.cells import plain

MOST_VALUES = 12
LEAST_GROUPS = 5
"""A rarer value, such as a name or a record number, could point to a patient, and is never shown."""

MARKS, OTHER = "burned-in marks", "(others)"

_HARMLESS = {MARKS, *HARMLESS_COLUMNS}
_OF_PEOPLE = re.compile(
    "name|doctor|physician|radiologist|sonographer|surgeon|operator|reader|rater|observer|examiner|annotator|clinician"
    "|consultant|nurse|staff|technician|technologist|user|_by$|arzt|untersucher|befunder|m[eé]d[ei]c(in|o)$|врач|医[生师]"
)


def subgroups(cases: Sequence[Case], *, held_out: str | None = None) -> dict[str, dict[str, list[int]]]:
    """The rows that have each value, for `site`, burned-in marks, and each of the user's columns with few values.

    Values are numbered instead of named where they may be people: staff, or, in a table that does not say whose each
    scan is, patients with many scans.
    """
    columns = ["site", *dict.fromkeys(column for case in cases for column in case.extra)]
    cells = {column: [plain(case.cell(column) or "") for case in cases] for column in columns}
    if "age" in cells:
        cells["age"] = list(map(_age_band, cells["age"]))
    cells[MARKS] = ["" if case.marks is None else "with" if case.marks else "without" for case in cases]
    patient_level = have_patients(cases)
    by_label = sorted(_rows_by_value([case.label or "" for case in cases]).values())
    found: dict[str, dict[str, list[int]]] = {}
    for column, values in cells.items():
        rows = _rows_by_value(values)
        if len(rows.keys() - {""}) > (MOST_HELD_OUT if column in ("site", held_out) else MOST_VALUES):
            continue
        common = {
            value: own
            for value, own in sorted(rows.items())
            if value and len({cases[row].group for row in own}) >= LEAST_GROUPS
        }
        rest = sorted(row for value, own in rows.items() if value not in common for row in own)
        if column not in _HARMLESS and (_OF_PEOPLE.search(column) or not patient_level):
            common = {f"value {number}": own for number, own in enumerate(sorted(common.values()), 1)}
        parts = common | ({OTHER: rest} if rest else {})
        # The user's own column for the label or the site is there a second time.
        repeated = parts in found.values() or (column not in _HARMLESS and sorted(rows.values()) == by_label)
        if len(parts) > 1 and not repeated:
            found[column] = parts
    return found


def _rows_by_value(values: Sequence[str]) -> dict[str, list[int]]:
    spellings: dict[str, str] = {}
    rows = defaultdict(list)
    for row, value in enumerate(values):
        rows[spellings.setdefault(value.casefold(), value)].append(row)
    return rows


def _age_band(text: str) -> str:
    try:
        start = int(float(text.replace(",", ".")) // 20 * 20)
    except (ValueError, OverflowError):
        return text
    return "80 or more" if start >= 80 else f"{start} to {start + 19}"
