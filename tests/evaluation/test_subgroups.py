from pathlib import Path

from sonocad.cohort import Case
from sonocad.evaluation.subgroups import MARKS, OTHER, subgroups


def cases(identified=True, **columns):
    """Forty scans of twenty patients. Each column is a function of the patient's number."""
    return [
        Case(
            name="",
            image=Path(),
            where="",
            label=str(row // 2 % 2),
            patient=f"p{row // 2}" if identified else None,
            group=row // 2 if identified else row,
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


def test_people_are_numbered_and_never_named():
    found = subgroups(cases(sonographer=lambda n: "ZA"[n > 7], ward=lambda n: "XY"[n > 12]))
    assert (list(found["sonographer"]), list(found["ward"])) == (["value 1", "value 2"], ["X", "Y"])
    # Without `patient`, nothing says that each of these values is one person with eight scans.
    found = subgroups(cases(identified=False, nome=lambda n: f"Secret {n // 4}", machine=lambda n: "XY"[n > 12]))
    assert (list(found["nome"]), list(found["machine"])) == ([f"value {n}" for n in range(1, 6)], ["X", "Y"])
