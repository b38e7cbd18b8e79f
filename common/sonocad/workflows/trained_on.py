"""The private record of whom a model has learnt from, which keeps them out of its test figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sonocad.cohort import Case
from sonocad.files import read_json, write_json

FILE = "trained_on.json"


@dataclass(frozen=True)
class TrainedOn:
    digests: frozenset[str] = frozenset()
    patients: frozenset[str] = frozenset()

    @classmethod
    def read(cls, run: Path) -> Self | None:
        """None for a model that was passed on without this file."""
        if not (run / FILE).is_file():
            return None
        content = read_json(run / FILE)
        return cls(frozenset(content["digests"]), frozenset(content["patients"]))

    def write(self, run: Path) -> None:
        write_json(run / FILE, {"digests": sorted(self.digests), "patients": sorted(self.patients)})

    def plus(self, cases: Sequence[Case]) -> Self:
        return type(self)(
            self.digests | {digest for case in cases for digest in (case.pixel_digest, case.file_digest)},
            self.patients | {case.patient.casefold() for case in cases if case.patient},
        )

    def problems(self, cases: Sequence[Case], *, model: str, distinct_patients: bool) -> list[str]:
        """The cases that cannot test this model. `distinct_patients` says that equal identifiers are a coincidence."""
        same_image = [case for case in cases if {case.pixel_digest, case.file_digest} & self.digests]
        seen = {id(case) for case in same_image}
        same_patient = [
            case
            for case in cases
            if id(case) not in seen and (case.patient or case.header_patient or "").casefold() in self.patients
        ]
        problems = []
        if same_image:
            problems.append(
                f"{model} was trained on {len(same_image)} of these {len(cases)} scans, so they cannot test it: "
                f"{_places(same_image)}. Leave them out."
            )
        if same_patient and not distinct_patients:
            problems.append(
                f"{model} was trained on other scans of the patients at {_places(same_patient)}. Leave them out, "
                "or, if they are other people with the same identifiers, set distinct_patients=true."
            )
        return problems


def _places(cases: Sequence[Case], most: int = 20) -> str:
    """Such as "cases.csv, row 2; row 3; and 40 more"."""
    table = cases[0].where.rpartition(", row ")[0]
    places = [cases[0].where, *(case.where.removeprefix(f"{table}, ") for case in cases[1:most])]
    return "; ".join(places) + (f"; and {len(cases) - most} more" if len(cases) > most else "")
