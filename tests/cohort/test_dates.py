from datetime import date
from pathlib import Path

import pytest

from sonocad.cohort import Case, Cohort
from sonocad.cohort.dates import read_dates, split_by_date
from sonocad.errors import Refusal


def cases(*dates, groups=None):
    return [
        Case(name="", image=Path(), where=f"row {row}", date=text, group=groups[row] if groups else row)
        for row, text in enumerate(dates)
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ("2021-03-04", "2020-12-31"),
        ("2021-03-04 00:00:00", "2020-12-31T08:15:00"),
        ("20210304", "20201231.0"),
        ("2021/3/4", "2020年12月31日"),
        ("04.03.2021", "31.12.2020"),
        ("3/4/2021", "12/31/2020 8:15"),
        ("4 Mar 2021", "December 31, 2020"),
        ("4-Mar-21", "31-Dec-20"),
        ("04.03.21", "31.12.20"),
        ("3/4/21", "12/31/20"),
        ("44259", "44196,75"),
    ],
)
def test_dates_as_people_write_them(texts):
    assert read_dates(cases(*texts)) == [date(2021, 3, 4), date(2020, 12, 31)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (("01/01/2021", "03/04/2021"), "row 1: `date` '03/04/2021' may have the day or the month first"),
        (("2021-03-04", None), "row 1: `date` is empty"),
        (("202134",), "'202134'"),
        (("04/03/21",), "'04/03/21'"),
        (("21/03/04", "20/12/31"), "its two-digit year first or last"),
        (("31/12/2020", "12/31/2020"), "row 1"),
    ],
)
def test_an_unclear_date_is_refused(texts, message):
    with pytest.raises(Refusal, match=message):
        read_dates(cases(*texts))


def test_training_knows_neither_a_test_patient_nor_the_test_period():
    days = "2019-05-01", "2021-06-01", "2020-12-31", "2021-01-01", "2022-01-01"
    split_by_date(cohort := Cohort(source=Path(), cases=cases(*days, groups=[0, 0, 1, 2, 2])), "2021-01-01")
    assert [(case.where, case.fold) for case in cohort.cases] == [
        ("row 0", 1),
        ("row 2", 1),
        ("row 3", 0),
        ("row 4", 0),
    ]
    assert list(cohort.left_out.values()) == [1]


@pytest.mark.parametrize(("day", "message"), [("2030-01-01", "no patient to test"), ("soon", "Write a day like")])
def test_a_day_that_splits_nothing_is_refused(day, message):
    with pytest.raises(Refusal, match=message):
        split_by_date(Cohort(source=Path(), cases=cases("2019-05-01", "2021-06-01")), day)
