"""`evaluate` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import (
    Data,
    Model,
    Output,
    Overwrite,
    Settings,
    Subgroups,
    load_config,
    parse_settings,
    run,
)
from sonocad.cli.table import Table, table_options


@table_options
def evaluate(
    model: Model,
    data: Data,
    output: Output,
    subgroups: Subgroups = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    *,
    table: Table,
) -> None:
    """Score a model on cases that it was not trained on."""
    from sonocad.workflows.evaluate import evaluate

    def job() -> int:
        options = table()
        options |= {"dataset_dir": data, "output_dir": output, "overwrite": overwrite, "subgroup": subgroups}
        return evaluate(load_config(model, "evaluate", options, parse_settings(settings)))

    run(job)


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or evaluations, on the same cases.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Compare runs case by case, with paired intervals and corrected p-values."""
    from sonocad.workflows.compare import compare

    run(lambda: compare(runs, output, overwrite=overwrite))


COMMANDS = evaluate, compare
