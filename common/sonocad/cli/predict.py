"""`predict`."""

from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import (
    Model,
    Output,
    Overwrite,
    Settings,
    load_config,
    parse_settings,
    run,
)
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
    from sonocad.workflows.predict import predict

    def job() -> int:
        options = table() | {"output_dir": output, "overwrite": overwrite, "dicom": dicom}
        return predict(load_config(model, "inference", options, parse_settings(settings)), inputs)

    run(job)


COMMANDS = (predict,)
