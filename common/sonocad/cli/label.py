"""`label`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sonocad.cli.options import load_config, parse_settings, run
from sonocad.cli.startup import slow_imports
from sonocad.cli.table import Table, table_options
from sonocad.integrations.monai_label.access import PASSWORD_VARIABLE, Access


@table_options
def label(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="A run, a pack or a ready model, to draft the labels.")
    ] = None,
    *,
    studies: Annotated[
        Path, typer.Option(metavar="DATA", help="A folder of scans, a table or a predictions.csv. It is only read.")
    ],
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="A diagnosis or a grade to choose from.")
    ] = None,
    reader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who is labelling. Default: your user name.")
    ] = None,
    unaided: Annotated[
        bool, typer.Option("--unaided", help="For a second reader: no drafts, no earlier labels, and another folder.")
    ] = False,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="For labels and new models. Default: STUDIES-labels."),
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port to listen on.")] = 8000,
    overlays: Annotated[
        list[str] | None, typer.Option("--overlay", metavar="CONFIG", help="A config to lay on top when retraining.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting for retraining: epochs=80.")
    ] = None,
    share: Annotated[
        str | None,
        typer.Option(
            metavar="HOST",
            help=f"Serve other machines, under this name or address. Needs {PASSWORD_VARIABLE} and --certificate.",
        ),
    ] = None,
    certificate: Annotated[Path | None, typer.Option(metavar="PEM", help="Serve HTTPS, with --key.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate's private key.")] = None,
    environment: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to install MONAI Label. Default: the user's cache.")
    ] = None,
    set_up_only: Annotated[
        bool, typer.Option("--set-up-only", help="Print the plain MONAI Label command instead of running it.")
    ] = False,
    table: Table,
) -> None:
    """Outline and label scans in your browser or in 3D Slicer, and train a model on them as you go."""

    def job() -> int:
        access, changes = Access(share=share, encrypted=bool(certificate)), parse_settings(settings)
        load_config(model or "generalist", "train", changes, overlays=overlays or ())
        with slow_imports():
            from sonocad.integrations.monai_label import launch

        options = launch.network_options(access, port, certificate, key)
        if not set_up_only:
            launch.check_port(access, port)
        reading: dict[str, Any] = {"table": table(), "classes": classes or (), "reader": reader, "unaided": unaided}
        folder = launch.set_up(model, studies, output, overlays=overlays or (), settings=changes, **reading)
        if not unaided:
            launch.fetch_outline()
        command = launch.server_command(folder, options, environments=environment)
        if set_up_only:
            launch.show(command)
            return 0
        return launch.serve(command + (launch.browser_options() if browser else []), folder)

    run(f"labelling {studies}" + (f" with {model}" if model else ""), job)


COMMANDS = (label,)
