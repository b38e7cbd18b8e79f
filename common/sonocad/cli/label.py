"""`label`."""

from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import Model, load_config, parse_settings, run
from sonocad.cli.startup import slow_imports
from sonocad.integrations.monai_label.access import PASSWORD_VARIABLE, Access


def label(
    model: Model,
    studies: Annotated[
        Path, typer.Option(metavar="DIR", help="A folder of scans, with or without a cases.csv. It is only read.")
    ],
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
) -> None:
    """Start a MONAI Label server, to correct a model's masks and diagnoses in a viewer and retrain it."""

    def job() -> int:
        access = Access(share=share, encrypted=bool(certificate))
        load_config(model, "train", parse_settings(settings), overlays=overlays or ())
        with slow_imports():
            from sonocad.integrations.monai_label import launch

        options = launch.network_options(access, port, certificate, key)
        if not set_up_only:
            launch.check_port(access, port)
        folder = launch.set_up(model, studies, output, overlays=overlays or (), settings=parse_settings(settings))
        command = launch.server_command(folder, options, environments=environment)
        if set_up_only:
            launch.show(command)
            return 0
        return launch.serve(command, folder)

    run(f"labelling {studies} with {model}", job)


COMMANDS = (label,)
