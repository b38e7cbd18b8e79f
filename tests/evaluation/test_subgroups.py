from pathlib import Path

from sonocad.cohort import Case
from sonocad.evaluation.subgroups import MARKS, OTHER, subgroup_problems, subgroups


def cases(**columns):
    """Forty scans of twenty patients. Each column is a function of the patient's number."""
    return [
        Case(
            name="",
            image=Path(),
            where="",
            label=str(row // 2 % 2),
            patient=f"p{row // 2}",
            group=row // 2,
            marks=frozenset(["text"] * (row < 10)),
            extra={name: str(value(row // 2)) for name, value in columns.items()},
        )
        for row in range(40)
    ]


def test_what_could_point_to_a_patient_is_never_a_subgroup():
    found = subgroups(cases(mrn=lambda n: 1000 + n, machine=lambda n: "Rare" if n < 2 else ("GE", "ge")[n % 2]))
    assert {column: {value: len(rows) for value, rows in parts.items()} for column, parts in found.items()} == {
        "machine": {"GE": 36, OTHER: 4},
        MARKS: {"with": 10, "without": 30},
    }


def test_ages_come_in_bands_and_a_copy_of_the_label_is_left_out():
    found = subgroups(cases(age=lambda n: f"{50 + n},5", diagnosis=lambda n: "AB"[n % 2]))
    assert {column: list(parts) for column, parts in found.items() if column != MARKS} == {
        "age": ["40 to 59", "60 to 79"]
    }


def test_values_are_numbered_under_any_header_that_is_not_known_to_be_harmless():
    table = cases(utført_av=lambda n: "ZA"[n > 7], ward=lambda n: "XY"[n > 12], machine=lambda n: "PQ"[n > 9])
    found = subgroups(table, held_out="ward")
    assert list(found["utført_av"]) == list(found["ward"]) == ["value 1", "value 2"]
    assert found["utført_av"]["value 1"] == list(range(16)), "in order of appearance, not of the alphabet"
    assert list(found["machine"]) == ["P", "Q"]


def test_a_named_column_is_printed_and_an_unknown_one_is_refused():
    table = cases(scanned_by=lambda n: "ZA"[n > 7], ward=lambda n: "XY"[n > 12])
    found = subgroups(table, named=["Ward"])
    assert (list(found["scanned_by"]), list(found["ward"])) == (["value 1", "value 2"], ["X", "Y"])
    (problem,) = subgroup_problems(table, ["Ward", "wart"])
    assert "'wart'" in problem and "scanned_by, ward" in problem
