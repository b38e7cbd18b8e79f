"""The tables of a run or an evaluation, as CSV files and as one workbook."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.cohort import Case, Task
from sonocad.csv_file import write_csv
from sonocad.evaluation.scoring import SECTIONS
from sonocad.evaluation.subgroups import subgroups
from sonocad.report.workbook import write_workbook

FOLDER = "tables"
FIELDS = ("value", "low", "high", "baseline", "n")

Table = list[list[Any]]


def cohort_table(cases: Sequence[Case], task: Task, named: Sequence[str]) -> tuple[Table, Table]:
    """Counts for each class and for all scans, and more rows for the subgroups. `named` columns may be printed."""
    columns = {**{name: [case.label == name for case in cases] for name in task.classes}, "All": [True] * len(cases)}

    def counts(name: str, rows: Any, key: Any = id) -> list[Any]:
        return [name, *(len({key(cases[row]) for row in rows if own[row]}) for own in columns.values())]

    everyone = range(len(cases))
    table = [["", *columns], counts("Images", everyone)]
    if all(case.patient for case in cases):
        table.append(counts("Patients", everyone, lambda case: case.patient.casefold()))
    table.append(counts("Independent groups", everyone, lambda case: case.group))
    table.append(counts("With a mask", [row for row in everyone if cases[row].has_mask]))
    return table, [
        counts(f"{column}: {value}", rows)
        for column, values in subgroups(cases, named=named).items()
        for value, rows in values.items()
    ]


def write_tables(folder: Path, metrics: Mapping[str, Any], cohort: Table, others: Mapping[str, Table]) -> None:
    tables: dict[str, Table] = {
        "cohort": cohort,
        "figures": [
            ["part", "figure", *FIELDS],
            *(row for name in (*SECTIONS, "per_patient") for row in figure_rows(metrics.get(name, {}), name)),
        ],
        "subgroups": [
            ["column", "group", "figure", *FIELDS],
            *(
                row
                for column, values in metrics["subgroups"].items()
                for value, subgroup in values.items()
                for row in figure_rows(subgroup, column, value)
            ),
        ],
    }
    if "per_image" in metrics:
        classes, matrix = metrics["classes"], metrics["per_image"]["confusion"]
        tables["confusion"] = [
            ["true, predicted", *classes],
            *([name, *row] for name, row in zip(classes, matrix, strict=True)),
        ]
    tables = {name: table for name, table in (tables | dict(others)).items() if len(table) > 1}
    for name, table in tables.items():
        write_csv(folder / FOLDER / f"{name}.csv", table)
    write_workbook(folder / FOLDER / "tables.xlsx", tables)


def figure_rows(section: Mapping[str, Any], *first: str) -> Table:
    return [[*first, name, *map(figure.get, FIELDS)] for name, figure in section.get("figures", {}).items()]
