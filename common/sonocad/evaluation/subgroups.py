"""The subgroups of a cohort that get figures of their own. Their names go into files that are passed around."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sonocad.cohort import Case
from sonocad.cohort.case import HARMLESS_COLUMNS
from sonocad.cohort.folds import MOST_HELD_OUT
from sonocad.cohort.tables.table import column_key
from sonocad.cohort.variables import LEAST_GROUPS, MOST_VALUES, cell_value

MARKS, OTHER = "burned-in marks", "(others)"


def subgroups(
    cases: Sequence[Case],
    *,
    named: Sequence[str] = (),
    held_out: str | None = None,
    covariates: Sequence[str] = (),
    readers: Sequence[str] = (),
) -> dict[str, dict[str, list[int]]]:
    """The rows that have each value, for `site`, burned-in marks, and each of the user's columns with few values.

    Any column may hold the names of people. So values are numbered in order of appearance, unless the column is known
    to be harmless or the user has `named` it, here or among the `covariates`. `readers` form no subgroups unless named.
    """
    named = list(map(column_key, named))
    printable = {MARKS, *HARMLESS_COLUMNS, *named, *map(column_key, covariates)}
    asked_for = {"site", *named, column_key(held_out or "")}
    skipped = set(map(column_key, readers)) - asked_for
    cells = {name: [cell_value(case, name) or "" for case in cases] for name in _columns(cases) if name not in skipped}
    if "age" in cells:
        cells["age"] = list(map(_age_band, cells["age"]))
    cells[MARKS] = ["" if case.marks is None else "with" if case.marks else "without" for case in cases]
    # The user's own column for the label or the site is in the table a second time, and is not shown twice.
    divisions = [sorted(_rows_by_value([case.label or "" for case in cases]).values())]
    found = {}
    for column, values in cells.items():
        rows = _rows_by_value(values)
        too_many = len(rows.keys() - {""}) > (MOST_HELD_OUT if column in asked_for else MOST_VALUES)
        repeated = sorted(rows.values()) in divisions and column not in printable
        if too_many or repeated:
            continue
        common = {
            value: own
            for value, own in sorted(rows.items())
            if value and len({cases[row].group for row in own}) >= LEAST_GROUPS
        }
        rest = sorted(row for value, own in rows.items() if value not in common for row in own)
        if column in printable:
            divisions.append(sorted(rows.values()))
        else:
            common = {f"value {number}": own for number, own in enumerate(sorted(common.values()), 1)}
        if rest:
            common[OTHER] = rest
        if len(common) > 1:
            found[column] = common
    return found


def subgroup_problems(cases: Sequence[Case], named: Sequence[str]) -> Iterator[str]:
    """Why a column that was named with --subgroup cannot serve."""
    columns = [column for column in _columns(cases) if any(case.cell(column) for case in cases)]
    for name in named:
        if column_key(name) not in columns:
            known = ", ".join(columns) or "none"
            yield f"--subgroup {name!r} is not a column that can form subgroups. The table's are: {known}."


def _columns(cases: Sequence[Case]) -> list[str]:
    return ["site", *dict.fromkeys(column for case in cases for column in case.extra)]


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
