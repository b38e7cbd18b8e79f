"""`pack`, `onnx` and `upgrade`."""

from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import Model, Output, Overwrite, load_config, run
from sonocad.cli.startup import slow_imports


def pack(
    model: Model,
    output: Output,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="The pack's name. Default: the bundle's.")] = None,
    version: Annotated[str, typer.Option(metavar="X.Y.Z", help="The pack's version.")] = "0.1.0",
    task: Annotated[str | None, typer.Option(help="What the model does, in one sentence.")] = None,
    authors: Annotated[str | None, typer.Option(help="Who trained it.")] = None,
    licence: Annotated[
        Path | None,
        typer.Option("--licence", "--license", metavar="FILE", help="The weights' licence. Default: Apache-2.0."),
    ] = None,
    data_source: Annotated[str | None, typer.Option(help="Where the training scans came from.")] = None,
    data_terms: Annotated[str | None, typer.Option(help="The terms of the training scans.")] = None,
    url: Annotated[str | None, typer.Option(metavar="LINK", help="Where the zoo finds weights over 25 MB.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model as a bundle that stock MONAI runs, for the model zoo, Hugging Face or a colleague."""

    def job() -> int:
        config = load_config(model, "inference", {})
        with slow_imports():
            from sonocad.integrations import packs
        about = packs.About(
            name=name,
            version=version,
            task=task,
            authors=authors,
            licence=licence,
            data_source=data_source,
            data_terms=data_terms,
            url=url,
        )
        packs.pack(config, output, about, overwrite=overwrite)
        return 0

    run(f"packing {model}", job)


def onnx(model: Model, output: Output, overwrite: Overwrite = False) -> None:
    """Export a model's networks to ONNX, with a manifest of the steps that stay outside them."""

    def job() -> int:
        config = load_config(model, "inference", {})
        with slow_imports():
            from sonocad.integrations.onnx.export import export_onnx
        export_onnx(config, output, overwrite=overwrite)
        return 0

    run(f"exporting {model}", job)


def upgrade(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run, a bundle folder or a labels folder.")],
) -> None:
    """Rewrite a run of an earlier sonocad in the current format, for MONAI's own tools."""

    def job() -> int:
        from sonocad.workflows.upgrade import upgrade

        return upgrade(folder)

    run(f"upgrading {folder}", job)


COMMANDS = pack, onnx, upgrade
