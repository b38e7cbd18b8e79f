"""The `sonocad` command. It turns options into config overrides; the bundle's config does the rest.

Slow imports wait inside the commands, so that `--help` answers at once.
"""

import ast
import json
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sonocad import __version__
from sonocad.boundary import exit_status
from sonocad.errors import Refusal

if TYPE_CHECKING:
    from sonocad.bundle import Config

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a trained bundle folder, breast-lesion or sjogren-grade.")
]
Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A CSV or xlsx table, a folder with cases.csv, or one subfolder per class."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Label = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that holds the classes.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="OURS=YOURS", help="Your name for a column: patient=MRN."),
]
Merge = Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Count one class as another.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="CLASS", help="Leave out the rows of a class.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Keep only the rows with this value: joint=MCP.")
]
MaskValue = Annotated[int | None, typer.Option(metavar="N", help="The label to take from masks that hold several.")]
Overlays = Annotated[
    list[str] | None,
    typer.Option("--overlay", metavar="CONFIG", help="A config to lay on top: paper, or a path."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the config: epochs=80."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier command left in DIR.")]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sonocad {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Diagnostic models from ultrasound and MR scans. Research software, not a medical device.

    Exit status 0: done. 1: finished, but some inputs failed. 2: refused.
    """


@app.command()
def demo(
    output: Output = Path("demo"),
    bundle: Annotated[str, typer.Option(metavar="NAME", help="The bundle to try.")] = "gss",
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Simulate a cohort, train on it, predict new scans and write a report."""
    from sonocad import workflows
    from sonocad.bundle import locate_bundle

    _run(lambda: workflows.demo(locate_bundle(bundle), output, overlays=overlays or (), overrides=_values(settings)))


@app.command()
def check(
    data: Data,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write every finding and duplicate group as JSON.")
    ] = None,
    page: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a page of thumbnails.")] = None,
    label: Label = None,
    columns: Columns = None,
    merge: Merge = None,
    drop: Drop = None,
    where: Where = None,
    mask_value: MaskValue = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that this command did not write.")
    ] = False,
) -> None:
    """Audit a cohort: broken files, duplicates, leaks between folds, burned-in marks and shortcuts."""
    from sonocad import workflows
    from sonocad.cohort import DataOptions

    def job() -> int:
        options = DataOptions(**_table_options(label, columns, merge, drop, where), mask_value=mask_value)
        return workflows.check(data, options, json_file=json_file, page=page, overwrite=overwrite)

    _run(job)


@app.command()
def train(
    bundle: Annotated[
        str, typer.Argument(metavar="BUNDLE", help="A bundle's name, such as generalist, or its folder.")
    ],
    data: Data,
    output: Output,
    label: Label = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class to detect.")] = None,
    folds: Annotated[
        str | None, typer.Option(metavar="0,1", help="Run only these folds, and keep the first one's model.")
    ] = None,
    test_from: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Instead of folds: test on the patients first seen from this day."),
    ] = None,
    hold_out: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Make each value of a column, such as site, a fold.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Train each combination of these values in DIR, and compare them."),
    ] = None,
    start_from: Annotated[str | None, typer.Option(metavar="RUN", help="Fine-tune this earlier run.")] = None,
    columns: Columns = None,
    merge: Merge = None,
    drop: Drop = None,
    where: Where = None,
    overlays: Overlays = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Cross-validate a bundle, then fit the final model. The same command resumes an interrupted run."""
    from sonocad import workflows

    def job() -> int:
        options = _table_options(label, columns, merge, drop, where) | {
            "dataset_dir": data,
            "output_dir": output,
            "positive": positive,
            "folds": folds and _value(folds),
            "test_from": test_from,
            "hold_out": hold_out,
            "start_from": start_from,
            "overwrite": overwrite,
        }

        def load(more: dict[str, Any]) -> "Config":
            layers = {"overlays": overlays or (), "presets": {"folds": "all"}}
            return _config(bundle, "train", options, _values(settings), more, **layers)

        if values := {key: _several(text) for key, text in _pairs("--vary", vary).items()}:
            return workflows.vary(load, values, output)
        return workflows.train(load({}))

    _run(job)


@app.command()
def predict(
    model: Model,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Images, folders or tables.")],
    output: Output,
    columns: Columns = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict new scans, each frame of a cine by itself."""
    from sonocad import workflows

    def job() -> int:
        options = {"output_dir": output, "columns": _pairs("--column", columns), "overwrite": overwrite}
        return workflows.predict(_config(model, "inference", options, _values(settings)), inputs)

    _run(job)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    output: Output,
    label: Label = None,
    columns: Columns = None,
    merge: Merge = None,
    drop: Drop = None,
    where: Where = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a model on cases that it was not trained on."""
    from sonocad import workflows

    def job() -> int:
        options = _table_options(label, columns, merge, drop, where)
        options |= {"dataset_dir": data, "output_dir": output, "overwrite": overwrite}
        return workflows.evaluate(_config(model, "evaluate", options, _values(settings)))

    _run(job)


@app.command()
def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or evaluations, on the same cases.")],
    output: Output,
    overwrite: Overwrite = False,
) -> None:
    """Compare runs case by case, with paired intervals and corrected p-values."""
    from sonocad import workflows

    _run(lambda: workflows.compare(runs, output, overwrite=overwrite))


@app.command()
def features(
    data: Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.csv", help="The table to write.")],
    bin_width: Annotated[
        float | None, typer.Option(metavar="N", help="The width of a grey level, in the image's units. Default: 25.")
    ] = None,
    bin_count: Annotated[int | None, typer.Option(metavar="N", help="A fixed number of grey levels instead.")] = None,
    filters: Annotated[
        str | None, typer.Option(metavar="log,wavelet", help="Describe these filtered images too.")
    ] = None,
    normalize: Annotated[bool, typer.Option("--normalize", help="Give each image mean 0 and deviation 1.")] = False,
    resample: Annotated[
        str | None, typer.Option(metavar="MM", help="A new pixel spacing: one number, or ROW,COLUMN.")
    ] = None,
    params: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="A PyRadiomics parameter file. Options override it.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="sonocad, or pyradiomics, which also takes volumes.")
    ] = None,
    mask_value: MaskValue = None,
    columns: Columns = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change any radiomics setting: sigmas=0.5,1."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each core.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.csv and its settings.")] = False,
) -> None:
    """Write the radiomic features of each row's region, with PyRadiomics's names and values."""
    from sonocad import radiomics
    from sonocad.cohort import DataOptions
    from sonocad.radiomics.table import write_features

    def job() -> int:
        options = {
            "bin_width": bin_width,
            "bin_count": bin_count,
            "filters": filters,
            "normalize": normalize or None,
            "resample": resample and _value(resample),
            "engine": engine,
            "mask_value": mask_value,
        }
        given = _values(settings) | {key: value for key, value in options.items() if value is not None}
        chosen = radiomics.Settings.from_options(given, parameter_file=params)
        table = DataOptions(columns=_pairs("--column", columns))
        keep = [params] if params else []
        return write_features(data, output, chosen, table, overwrite=overwrite, processes=workers, keep=keep)

    _run(job)


def _config(
    bundle: str,
    workflow: str,
    options: dict[str, Any],
    settings: dict[str, Any],
    last: dict[str, Any] | None = None,
    **layers: Any,
) -> "Config":
    from sonocad.bundle import Config, locate_bundle

    given = {key: value for key, value in options.items() if value is not False and value not in (None, {}, ())}
    return Config.load(locate_bundle(bundle), workflow, overrides=settings | given | (last or {}), **layers)


def _table_options(
    label: str | None,
    columns: Sequence[str] | None,
    merge: Sequence[str] | None,
    drop: Sequence[str] | None,
    where: Sequence[str] | None,
) -> dict[str, Any]:
    pairs = {
        "columns": _pairs("--column", columns),
        "merge": _pairs("--merge", merge),
        "where": _pairs("--where", where),
    }
    return pairs | {"label": label, "drop": drop or ()}


def _pairs(option: str, items: Sequence[str] | None) -> dict[str, str]:
    if bad := [item for item in items or () if "=" not in item]:
        raise Refusal(f"{option} {item!r} needs the form NAME=VALUE." for item in bad)
    return {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in items or ())}


def _values(settings: Sequence[str] | None) -> dict[str, Any]:
    return {key: _value(text) for key, text in _pairs("--set", settings).items()}


def _several(text: str) -> list[Any]:
    """Values between commas. One that is a list itself stands in brackets."""
    values = _value(f"[{text}]")
    return values if isinstance(values, list) else [_value(part.strip()) for part in text.split(",")]


def _value(text: str) -> Any:
    """A number, list or mapping if it reads as one, and otherwise the text itself."""
    try:
        return json.loads(text)
    except ValueError:
        pass
    try:
        return text if "#" in text else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _run(job: Callable[[], int]) -> None:
    logger, handler = logging.getLogger("sonocad"), logging.StreamHandler(sys.stdout)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    # Ignite logs every exception on its way out, in addition to our own message.
    logging.getLogger("ignite").setLevel(logging.CRITICAL)
    # MONAI logs to the root logger here and there, which would give it a handler that repeats every line of ours.
    logging.basicConfig(handlers=[logging.NullHandler()])
    try:
        raise typer.Exit(exit_status(job))
    finally:
        logger.removeHandler(handler)


def main() -> None:
    app(prog_name="sonocad")
