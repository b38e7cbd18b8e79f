"""Scan dates, and the split into earlier and later patients."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from sonocad.cohort.case import Case, Cohort
from sonocad.errors import Refusal

_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_ORDERS = {"day first": "%d %m %Y", "month first": "%m %d %Y"}
_IN_NAMES = {
    r"(?:19|20)\d\d([-_.]?)\d\d\1\d\d": ("%Y%m%d",),
    r"\d\d([-_.])\d\d\1(?:19|20)\d\d": ("%d%m%Y", "%m%d%Y"),
    r"(?<!\d\.)\d\d\.\d\d\.\d\d(?!\.\d)": ("%d%m%y", "%y%m%d"),
}


def days_in(name: str) -> list[date]:
    """The one or two readings of a date in the name of a file or folder."""
    days: list[date] = []
    for pattern, layouts in _IN_NAMES.items():
        if not days and (match := re.search(rf"(?<!\d)(?:{pattern})(?!\d)", name)):
            for layout in layouts:
                with suppress(ValueError):
                    days.append(datetime.strptime(re.sub(r"\D", "", match[0]), layout).date())
    return days


@lru_cache(maxsize=4096)
def read_day(text: str, order: str | None = None) -> date | None:
    # A cell that has lost its format shows Excel's count of days. These run from 1954 to 2064.
    if count := re.fullmatch(r"([2-5][0-9]{4})([.,][0-9]+)?", text):
        return date(1899, 12, 30) + timedelta(int(count[1]))
    parts = " ".join(re.findall(r"[A-Za-z]{3,}|[0-9]+", text)[:3])
    for layout in (*_YEAR_FIRST, *([order] if order else ())):
        with suppress(ValueError):
            # strptime would also read 202134 as 2021-03-04.
            if layout != "%Y%m%d" or len(parts.partition(" ")[0]) == 8:
                return datetime.strptime(parts[:8] if layout == "%Y%m%d" else parts, layout).date()
    return None


def read_dates(cases: Sequence[Case]) -> list[date]:
    """Each case's date. Whether day or month comes first has to follow from the column as a whole."""
    readings = [[read_day(case.date, order) if case.date else None for case in cases] for order in _ORDERS.values()]
    best = min(readings, key=lambda dates: dates.count(None))
    if None in best:
        raise Refusal(
            f"{case.where}: `date` is {repr(case.date) if case.date else 'empty'}. Write it like 2021-03-31."
            for case, found in zip(cases, best, strict=True)
            if found is None
        )
    if all(None not in dates for dates in readings) and readings[0] != readings[1]:
        case = next(case for case, *both in zip(cases, *readings, strict=True) if both[0] != both[1])
        raise Refusal(
            f"{case.where}: `date` {case.date!r} may have the day or the month first. Write it like 2021-03-31."
        )
    return [found for found in best if found]


def split_by_date(cohort: Cohort, test_from: str) -> None:
    """Patients first scanned on `test_from` or later become fold 0, and the others fold 1.

    An earlier patient's scans from that day on are left out, so that training knows nothing of the test period.
    """
    if (start := read_day(test_from)) is None:
        raise Refusal(f"The setting 'test_from' is {test_from!r}. Write a day like 2021-01-01.")
    if not any(case.date for case in cohort.cases):
        raise Refusal(f"`test_from` needs a `date` column in {cohort.source}. Name yours with --column date=NAME.")
    dates = read_dates(cohort.cases)
    late = {id(case) for case, day in zip(cohort.cases, dates, strict=True) if day >= start}
    earlier = {case.group for case in cohort.cases if id(case) not in late}
    for case in cohort.cases:
        case.fold = int(case.group in earlier)
    if len({case.fold for case in cohort.cases}) < 2:
        raise Refusal(
            f"test_from={test_from} leaves no patient to {'test' if earlier else 'train'} on. The scans run from "
            f"{min(dates)} to {max(dates)}: choose a day between."
        )
    cohort.leave_out("of training patients from the test period", lambda case: id(case) in late and case.fold == 1)
