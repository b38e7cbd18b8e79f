"""`predict`."""

from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import (
    Model,
    Output,
    Overwrite,
    Settings,
    given,
    load_config,
    parse_settings,
    run,
)
from sonocad.cli.startup import slow_imports
from sonocad.cli.table import Table, table_options


@table_options
def predict(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders or tables.")],
    output: Output,
    settings: Settings = None,
    overwrite: Overwrite = False,
    dicom: Annotated[
        bool, typer.Option("--dicom", help="For DICOM inputs, also write a DICOM segmentation and report.")
    ] = False,
    *,
    table: Table,
) -> None:
    """Predict new scans, each frame of a cine by itself."""

    def job() -> int:
        options = given(table() | {"output_dir": output, "overwrite": overwrite, "dicom": dicom})
        config = load_config(model, "inference", parse_settings(settings) | options)
        with slow_imports():
            from sonocad.workflows.predict import predict
        return predict(config, inputs)

    run(f"predicting with {model}", job)


COMMANDS = (predict,)
