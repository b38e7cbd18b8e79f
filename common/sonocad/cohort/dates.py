"""Scan dates, and the split into earlier and later patients."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

from sonocad.cohort.case import Case, Cohort
from sonocad.errors import Refusal

_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_SHORT_YEAR_FIRST = ("%y %m %d",)

DATE_IN_NAME = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-_.]\d\d[-_.]\d\d|(?:19|20)\d\d[01]\d[0-3]\d"
    r"|\d\d[-_.]\d\d[-_.](?:19|20)\d\d(?![-.]\d\d[-.])|(?<!\d\.)\d\d\.\d\d\.\d\d(?!\.\d))(?!\d)"
)


def possible_days(text: str) -> frozenset[date]:
    """Each day that a date in a name may stand for."""
    return frozenset(filter(None, (read_day(text, order) for order in (_DAY_FIRST, _MONTH_FIRST, _SHORT_YEAR_FIRST))))


@lru_cache(maxsize=4096)
def read_day(text: str, order: tuple[str, ...] = ()) -> date | None:
    """The day in a text that has one reading, or in one that follows a layout in `order`."""
    # A cell that has lost its format shows Excel's count of days. These run from 1954 to 2064.
    if count := re.fullmatch(r"([2-5][0-9]{4})([.,][0-9]+)?", text):
        return date(1899, 12, 30) + timedelta(int(count[1]))
    parts = " ".join(re.findall(r"[A-Za-z]{3,}|[0-9]+", text)[:3])
    for layout in (*_YEAR_FIRST, *order):
        with suppress(ValueError):
            # strptime would also read 202134 as 2021-03-04.
            if layout != "%Y%m%d" or len(parts.partition(" ")[0]) == 8:
                return datetime.strptime(parts[:8] if layout == "%Y%m%d" else parts, layout).date()
    return None


def read_dates(cases: Sequence[Case]) -> list[date]:
    """Each case's date. The order of day, month and year has to follow from the column as a whole."""
    day_first, month_first, year_first = (
        [read_day(case.date or "", order) for case in cases] for order in (_DAY_FIRST, _MONTH_FIRST, _SHORT_YEAR_FIRST)
    )
    best = min(day_first, month_first, key=lambda days: days.count(None))
    if None in best:
        raise Refusal(
            f"{case.where}: `date` is {repr(case.date) if case.date else 'empty'}. Write it like 2021-03-31."
            for case, found in zip(cases, best, strict=True)
            if found is None
        )
    rivals = [(day_first, "the day or the month first"), (month_first, "the day or the month first")]
    # Days that are taken for years scatter over decades, so a year is last only where that keeps the dates closer.
    if _span(year_first) <= _span(best):
        rivals.append((year_first, "its two-digit year first or last"))
    for other, doubt in rivals:
        if None not in other and other != best:
            case = next(case for case, ours, theirs in zip(cases, best, other, strict=True) if ours != theirs)
            raise Refusal(f"{case.where}: `date` {case.date!r} may have {doubt}. Write it like 2021-03-31.")
    return list(filter(None, best))


def _span(days: Sequence[date | None]) -> timedelta:
    known = list(filter(None, days))
    return max(known) - min(known) if known else timedelta()


def split_by_date(cohort: Cohort, test_from: str) -> None:
    """Patients first scanned on `test_from` or later become fold 0, and the others fold 1.

    An earlier patient's scans from that day on are left out, so that training knows nothing of the test period.
    """
    start = read_day(test_from)
    if start is None:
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
