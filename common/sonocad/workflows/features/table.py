"""A table of scans in, a table of features out."""

import csv
import io
import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits

from sonocad import __version__
from sonocad.cohort import Case, Cohort, DataOptions, read_cohort
from sonocad.cohort.case import number_cases
from sonocad.cohort.failures import public_failure
from sonocad.cohort.reader import TABLE_NAME
from sonocad.csv_file import as_text, open_csv
from sonocad.errors import Refusal
from sonocad.files import atomic, write_json
from sonocad.images.masks.choice import Choice
from sonocad.progress import show_progress
from sonocad.radiomics.columns import feature_names
from sonocad.radiomics.settings import Settings
from sonocad.workflows.features.rows import Plan, measure_row, plan_row

logger = logging.getLogger(__name__)

_DEFAULTS = DataOptions()
_PACKAGES = ("numpy", "numba", "PyWavelets", "SimpleITK", "pillow")
_FAILURES_SHOWN = 5
_ROWS_PER_TASK = 8
_ROWS_PER_WORKER = 100  # starting a worker costs about as much as this many rows
# With --images or class folders, no table of the user's says which scan has which of these.
_GIVEN = ("patient", "label")


def write_features(
    data: Path,
    output: Path,
    settings: Settings,
    options: DataOptions = _DEFAULTS,
    *,
    overwrite: bool = False,
    processes: int | None = None,
    keep: Sequence[Path] = (),
) -> int:
    """Write a row of features for each row of DATA, and the settings beside them. Returns how many rows failed.

    Args:
        processes: By default, one for each core if the table is long enough to gain by it.
        keep: Further inputs that must not be replaced.
    """
    if options.structures:
        raise Refusal("Features are measured for one label at a time. Use --mask-value in place of --structure.")
    mask_value = settings.mask_value if options.mask_value is None else options.mask_value
    cohort = read_cohort(data, replace(options, for_training=False, mask_value=mask_value))
    if not options.label:
        _take_mask_values(cohort, mask_value)
    cases, record = cohort.cases, output.with_suffix(".settings.json")
    problems = cohort.problems + _output_problems(output, record, [cohort.source, *keep], cases, overwrite=overwrite)
    if cohort.source.is_dir() and output.resolve() == (data / TABLE_NAME).resolve():
        problems.append(f"{output} would be taken for the folder's table from now on. Give another name.")
    if not any(case.has_mask or case.roi or case.fault for case in cases):
        problems.append(
            f"No scan of {cohort.source} has a region to describe. Add a column `mask` or `roi`, "
            "or name yours with --column mask=NAME."
        )
    if problems:
        raise Refusal(problems)

    count = min(processes, len(cases)) if processes else min(cpu_count(), 1 + len(cases) // _ROWS_PER_WORKER)
    number_cases(cases)
    failures: list[str] = []
    with atomic(output) as partial:
        plans = list(_starmap(plan_row, [(case, settings) for case in cases], count))
        layout = _Layout(cases, plans, settings)
        _warn(plans, settings)
        rows = [(case, plan, settings, layout) for case, plan in zip(cases, plans, strict=True)]
        lines = _starmap(_line, rows, count)
        texts = (
            text
            for case in cases
            for text in (case.name, case.patient, case.label, case.image, *case.masks, case.fault)
        )
        with open_csv(partial, texts) as stream, show_progress() as progress:
            stream.write(_csv_line(layout.columns))
            for done, (case, (line, error)) in enumerate(zip(cases, lines, strict=True), 1):
                stream.write(line)
                if error:
                    failures.append(public_failure(case, error))
                progress(done / len(cases), "Features")
        packages = (*_PACKAGES, "pyradiomics") if settings.engine == "pyradiomics" else _PACKAGES
        facts = {
            "sonocad": __version__,
            "settings": asdict(settings) | {"mask_value": mask_value, "columns": options.named},
            "rows": len(cases),
            "failed": len(failures),
            "rows_without_spacing": sum(not plan.has_spacing for plan in plans if not plan.error),
            "versions": {"python": platform.python_version(), **{name: version(name) for name in packages}},
        }
        write_json(record, facts)

    logger.info("%d features of %d images: %s", len(layout.features), len(cases) - len(failures), output)
    if failures:
        logger.warning("%d of %d rows failed; see `error`. The first:", len(failures), len(cases))
        for failure in failures[:_FAILURES_SHOWN]:
            logger.warning("- %s", failure)
    return len(failures)


def _take_mask_values(cohort: Cohort, mask_value: int | str | None) -> None:
    """In PyRadiomics's batch table, `Label` is the value to take from each row's mask, and no class."""
    labels = [case.label for case in cohort.cases if case.label]
    if {"Image", "Mask", "Label"} <= set(cohort.headers) and all(one.isdecimal() and int(one) for one in labels):
        for case in cohort.cases:
            if case.label:
                choice = Choice.parse(mask_value)
                case.mask_value = case.label + (":filled" if choice.filled else ":as-drawn" if choice.as_drawn else "")


def _starmap(function: Callable[..., Any], rows: list[tuple[Any, ...]], workers: int) -> Iterator[Any]:
    """Call `function` on each row, in order. It takes processes, since threads take turns at the image loader."""
    try:
        with threadpool_limits(1), parallel_config("loky", inner_max_num_threads=1):
            parallel = Parallel(workers, return_as="generator", batch_size=_ROWS_PER_TASK, max_nbytes=None)
            yield from parallel(delayed(function)(*row) for row in rows)
    except BrokenProcessPool:
        raise Refusal("A worker was stopped, most likely for lack of memory. Give fewer --workers.") from None


class _Layout:
    """The table's columns. Those between `image` and the features appear only if some row fills them."""

    def __init__(self, cases: Sequence[Case], plans: Sequence[Plan], settings: Settings) -> None:
        kinds = sorted({plan.dimensions for plan in plans if not plan.error}) or [2]
        self.features = list(dict.fromkeys(name for n in kinds for name in feature_names(settings, dimensions=n)))
        frame = ["frame"] if any(plan.frame is not None for plan in plans) else []
        region = ["region"] if any(_region(case) == "roi" for case in cases) else []
        given = [column for column in _GIVEN if any(getattr(case, column) for case in cases)]
        self.columns = ["image", *given, *frame, *region, *self.features, "error"]


def _line(case: Case, plan: Plan, settings: Settings, layout: _Layout) -> tuple[str, str | None]:
    """A row as text, and its error. Workers format it, since that takes a tenth of the time."""
    outcome = measure_row(case, plan, settings)
    cells = {"image": as_text(case.name), "frame": plan.frame, "region": _region(case), "error": as_text(outcome.error)}
    cells |= {column: as_text(getattr(case, column)) for column in _GIVEN}
    return _csv_line([cells.get(name, outcome.features.get(name)) for name in layout.columns]), outcome.error


def _region(case: Case) -> str | None:
    return "mask" if case.has_mask else "roi" if case.roi else None


def _csv_line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _output_problems(
    output: Path, record: Path, inputs: Sequence[Path], cases: Sequence[Case], *, overwrite: bool
) -> list[str]:
    if output.is_dir() or output.suffix.lower() != ".csv":
        return [f"{output} is not the name of a CSV file. Give one such as features.csv."]
    for folder in output.parents:
        if folder.is_file():
            return [f"{folder} is a file, so it cannot hold the output. Give another folder."]
    problems = []
    for file in filter(Path.exists, (output, record)):
        sources = (*inputs, *(path for case in cases for path in (case.image, *case.masks)))
        if any(_same_file(file, source) for source in sources):
            problems.append(f"{file} is an input, and would be replaced. Give another name for the output.")
        elif file.is_dir() or not overwrite:
            problems.append(f"{file} exists. Give another name for the output, or add --overwrite to replace it.")
    return problems[:1]


def _same_file(file: Path, other: Path) -> bool:
    try:
        return file.samefile(other)
    except (OSError, ValueError):
        return False


def _warn(plans: Sequence[Plan], settings: Settings) -> None:
    if "shape" in settings.classes and "shape2D" not in settings.classes and any(p.dimensions == 2 for p in plans):
        logger.warning("The class `shape` is for volumes. For the shape of 2D regions, add `shape2D`.")
    if settings.normalize and not settings.bin_count and settings.bin_width >= settings.normalize_scale:
        logger.warning(
            "Normalised images have a standard deviation of %g, so a bin width of %g leaves few grey levels. "
            "Give a smaller one, or --bin-count.",
            settings.normalize_scale,
            settings.bin_width,
        )
    known = [plan.has_spacing for plan in plans if not plan.error]
    if not all(known) and (any(known) or settings.resample):
        logger.warning(
            "%d of %d images have no pixel spacing, so their pixels count as 1 mm wide. Fill in `spacing_mm`.",
            known.count(False),
            len(known),
        )
