"""`check` and `features`, which need no model."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sonocad.cli.options import Data, parse_settings, parse_value, run
from sonocad.cli.startup import slow_imports
from sonocad.cli.table import Table, table_options


@table_options
def check(
    data: Data,
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="FILE", help="Write every finding and duplicate group as JSON.")
    ] = None,
    page: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a page of thumbnails.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that this command did not write.")
    ] = False,
    *,
    table: Table,
) -> None:
    """Audit a cohort: broken files, duplicates, leaks between folds, burned-in marks and shortcuts."""

    def job() -> int:
        from sonocad.workflows import jobs

        importing = partial(slow_imports, monai=False)
        found = jobs.check(data, table(), json_file=json_file, page=page, overwrite=overwrite, importing=importing)
        return len(found["errors"])

    run(f"checking {data}", job)


@table_options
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
        str | None, typer.Option(metavar="MM", help="A new pixel spacing: one number, or one for each axis.")
    ] = None,
    params: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="A PyRadiomics parameter file. Options override it.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="sonocad, or pyradiomics if it is installed.")
    ] = None,
    perturb: Annotated[
        int, typer.Option(metavar="N", min=0, max=100, help="Give each feature's ICC over N random outlines.")
    ] = 0,
    second_mask: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give each feature's ICC against a second reader's masks.")
    ] = None,
    min_icc: Annotated[
        float | None, typer.Option(metavar="X", min=0, max=1, help="Keep only the features with at least this ICC.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change any radiomics setting: sigmas=0.5,1."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes. Default: one for each core.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE.csv and its settings.")] = False,
    *,
    table: Table,
) -> None:
    """Write the radiomic features of each row's region, with PyRadiomics's names and values."""

    def job() -> int:
        from sonocad import radiomics

        options = {
            "bin_width": bin_width,
            "bin_count": bin_count,
            "filters": filters,
            "normalize": normalize or None,
            "resample": resample and parse_value(resample),
            "engine": engine,
        }
        given = parse_settings(settings) | {key: value for key, value in options.items() if value is not None}
        chosen = radiomics.Settings.from_options(given, parameter_file=params)
        with slow_imports(monai=False):
            from sonocad.cohort import DataOptions
            from sonocad.workflows.features import Robustness, write_features
        rows = DataOptions.from_settings(table())
        keep = [params] if params else []
        robustness = Robustness(perturb=perturb, second_mask=second_mask, min_icc=min_icc)
        return write_features(
            data, output, chosen, rows, robustness=robustness, overwrite=overwrite, processes=workers, keep=keep
        )

    run(f"measuring the features of {data}", job)


COMMANDS = check, features
