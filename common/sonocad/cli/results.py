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
    given,
    load_config,
    parse_settings,
    run,
)
from sonocad.cli.startup import slow_imports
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

    def job() -> int:
        options = table() | {"dataset_dir": data, "output_dir": output, "overwrite": overwrite, "subgroup": subgroups}
        config = load_config(model, "evaluate", parse_settings(settings) | given(options))
        with slow_imports():
            from sonocad.workflows.evaluate import evaluate
        return evaluate(config)

    run(f"evaluating {model}", job)


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs or evaluations on the same cases, or two readers' labels folders."),
    ],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Compare runs case by case, with paired intervals and corrected p-values, or two readers' labels."""

    def job() -> int:
        with slow_imports():
            from sonocad.workflows.compare import compare
            from sonocad.workflows.readers import compare_readers, is_labels_folder
        if any(map(is_labels_folder, runs)):
            return compare_readers(runs, output, overwrite=overwrite)
        return compare(runs, output, overwrite=overwrite)

    run(f"comparing {len(runs)} folders", job)


COMMANDS = evaluate, compare
