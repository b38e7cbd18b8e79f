"""A table of scans in, a table of features out."""

import csv
import io
import logging
import platform
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import chain, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits

from sonocad import __version__
from sonocad.cohort import Case, DataOptions, read_cohort
from sonocad.cohort.case import number_cases
from sonocad.cohort.failures import public_failure
from sonocad.cohort.reader import TABLE_NAME
from sonocad.cohort.tables.table import column_key, own_names
from sonocad.csv_file import as_text, open_csv
from sonocad.errors import ImageError, Refusal
from sonocad.files import atomic, write_json
from sonocad.progress import show_progress
from sonocad.radiomics.cases import Plan, measure_row, plan_row
from sonocad.radiomics.columns import feature_names
from sonocad.radiomics.levels import TooManyLevels
from sonocad.radiomics.settings import Settings
from sonocad.workflows.features.agreement import Robustness, write_agreement

logger = logging.getLogger(__name__)

_DEFAULTS = DataOptions()
_ONE_OUTLINE = Robustness()
_PACKAGES = ("numpy", "numba", "PyWavelets", "SimpleITK", "scikit-image", "pillow")
_FAILURES_SHOWN = 5
_ROWS_PER_TASK = 8
_ROWS_PER_VOLUME = 50
_ROWS_PER_WORKER = 100  # starting a worker costs about as much as this many rows
# With --images or class folders, no table of the user's says which scan has which of these.
_GIVEN = ("patient", "label")
_GEOMETRY = ("roi", "box", "clicks", "spacing_mm")
"""Like the mask, these columns say where to measure, and are not copied."""


def write_features(
    data: Path,
    output: Path,
    settings: Settings,
    options: DataOptions = _DEFAULTS,
    *,
    robustness: Robustness = _ONE_OUTLINE,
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
    named = options.named
    options = replace(options, for_training=False, mask_value=mask_value)
    if data.is_file() or (data / TABLE_NAME).is_file():  # `fold` is then copied like any other column
        options = replace(options, columns={"fold": "", **options.columns})
    cohort = read_cohort(data, options)
    cases, record = cohort.cases, output.with_suffix(".settings.json")
    seconds = _second_outlines(data, options, cases, robustness.second_mask)
    icc_file = output.with_suffix(".icc.csv")
    beside = [record, icc_file] if robustness.wanted else [record]
    inputs = [cohort.source, *keep, *(path for second in seconds if second for path in second.masks)]
    problems = cohort.problems + _output_problems(output, beside, inputs, cases, overwrite=overwrite)
    if cohort.source.is_dir() and output.resolve() == (data / TABLE_NAME).resolve():
        problems.append(f"{output} would be taken for the folder's table from now on. Give another name.")
    if not any(case.has_mask or case.roi or case.fault for case in cases):
        problems.append(
            f"No scan of {cohort.source} has a region to describe. Add a column `mask` or `roi`, "
            "or name yours with --column mask=NAME."
        )
    if problems:
        raise Refusal(problems)

    number_cases(cases)
    failures: list[str] = []
    with atomic(output) as partial, show_progress() as progress:
        plans = list(_starmap(plan_row, [(case, settings) for case in cases], processes, cost=len(cases)))
        layout = _Layout(cases, plans, settings)
        _warn(plans, settings)
        rows = [(*row, settings, layout, robustness.perturb) for row in zip(cases, seconds, plans, strict=True)]
        cost = sum(_ROWS_PER_VOLUME if plan.dimensions == 3 else 1 for plan in plans) * (1 + robustness.perturb)
        repeats: list[np.ndarray] = []

        def measure() -> Iterator[str]:
            yield _csv_line(layout.columns)
            measured = _starmap(_measure, rows, processes, cost=cost)
            for done, (case, row) in enumerate(zip(cases, measured, strict=True), 1):
                if row.error:
                    failures.append(public_failure(case, row.error))
                if row.repeats is not None:
                    repeats.append(row.repeats)
                progress(done / len(cases), "Features")
                yield row.line

        lines: Iterable[str] = measure()
        unstable: set[str] = set()
        if robustness.wanted:
            lines = list(lines)
            unstable = write_agreement(icc_file, layout.features, repeats, robustness.min_icc)
            kept = [name not in unstable for name in layout.columns]
            lines = (_csv_line(list(compress(cells, kept))) for cells in csv.reader(lines))
        texts = (
            text
            for case in cases
            for text in (case.name, case.patient, case.label, case.image, *case.masks, case.fault, *case.cells.values())
        )
        with open_csv(partial, chain(texts, layout.columns)) as stream:
            stream.writelines(lines)
        packages = (*_PACKAGES, "pyradiomics") if settings.engine == "pyradiomics" else _PACKAGES
        facts = {
            "sonocad": __version__,
            "settings": asdict(settings) | {"mask_value": mask_value, "columns": named},
            "robustness": asdict(robustness),
            "rows": len(cases),
            "failed": len(failures),
            "rows_without_spacing": sum(not plan.has_spacing for plan in plans if not plan.error),
            "versions": {"python": platform.python_version(), **{name: version(name) for name in packages}},
        }
        write_json(record, facts)

    logger.info(
        "%d features of %d images: %s", len(layout.features) - len(unstable), len(cases) - len(failures), output
    )
    if unstable:
        logger.info("Left out: %d features without an ICC of at least %g.", len(unstable), robustness.min_icc)
    outlined = sum(bool(robustness.perturb or second) for second in seconds)
    if robustness.wanted and len(repeats) < outlined:
        logger.warning("The ICC leaves out %d rows with an outline that cannot be measured.", outlined - len(repeats))
    if failures:
        logger.warning("%d of %d rows failed; see `error`. The first:", len(failures), len(cases))
        for failure in failures[:_FAILURES_SHOWN]:
            logger.warning("- %s", failure)
    return len(failures)


def _second_outlines(data: Path, options: DataOptions, cases: Sequence[Case], column: str | None) -> list[Case | None]:
    """Each case with the second reader's mask in place of its own, if it has one."""
    if column is None:
        return [None] * len(cases)
    cohort = read_cohort(data, replace(options, columns={**options.columns, "mask": column}), quiet=True)
    others = {(other.where, other.image): other for other in cohort.cases if other.has_mask}
    if cohort.problems or not others:
        raise Refusal(cohort.problems or f"The column {column} of {cohort.source} names no mask. Check --second-mask.")
    pairs = ((case, others.get((case.where, case.image))) for case in cases)
    return [other and replace(case, masks=other.masks, dotted=other.dotted) for case, other in pairs]


def _starmap(
    function: Callable[..., Any], rows: list[tuple[Any, ...]], processes: int | None, *, cost: int
) -> Iterator[Any]:
    """Call `function` on each row, in order. It takes processes, since threads take turns at the image loader.

    Args:
        cost: The work of all rows, counted in 2D images.
    """
    workers = min(processes or min(cpu_count(), 1 + cost // _ROWS_PER_WORKER), len(rows))
    batch = max(1, _ROWS_PER_TASK * len(rows) // cost)
    try:
        with threadpool_limits(1), parallel_config("loky", inner_max_num_threads=1):
            parallel = Parallel(workers, return_as="generator", batch_size=batch, max_nbytes=None)
            yield from parallel(delayed(function)(*row) for row in rows)
    except BrokenProcessPool:
        raise Refusal("A worker was stopped, most likely for lack of memory. Give fewer --workers.") from None


class _Layout:
    """The table's columns. Those between `image` and the features appear only if some row fills them."""

    def __init__(self, cases: Sequence[Case], plans: Sequence[Plan], settings: Settings) -> None:
        kinds = sorted({(plan.dimensions, plan.one_slice) for plan in plans if not plan.error}) or [(2, False)]
        names = (feature_names(Plan(one_slice=thin).adapt(settings), dimensions=count) for count, thin in kinds)
        self.features = list(dict.fromkeys(chain.from_iterable(names)))
        frame = ["frame"] if any(plan.frame is not None for plan in plans) else []
        region = ["region"] if any(_region(case) == "roi" for case in cases) else []
        given = [column for column in _GIVEN if any(getattr(case, column) for case in cases)]
        headers = dict.fromkeys(header for case in cases for header in case.cells)
        copied = [header for header in headers if column_key(header) not in _GEOMETRY]
        self.own = own_names(copied, ours=["image", *given, *frame, *region, *self.features, "error"])
        own = [str(as_text(name)) for name in self.own.values()]
        self.columns = ["image", *given, *own, *frame, *region, *self.features, "error"]


class _Row(NamedTuple):
    line: str
    error: str | None
    repeats: np.ndarray | None
    """The (outline, feature) values, if there are several outlines and all could be measured."""


def _measure(case: Case, second: Case | None, plan: Plan, settings: Settings, layout: _Layout, perturb: int) -> _Row:
    """Workers also format the row, since that takes a tenth of the time."""
    found: list[dict[str, float]] = [{}]
    error = repeats = None
    try:
        found = measure_row(case, plan, settings, perturbations=perturb, seed=zlib.crc32(ascii(case.name).encode()))
    except TooManyLevels as fault:  # all rows must share one bin width
        raise Refusal(f"{case.where}: {fault}") from None
    except ImageError as fault:
        error = str(fault)
    if second and not error:
        with suppress(ImageError):
            found += measure_row(second, plan, settings)
    if len(found) > max(1, perturb):
        repeats = np.array([[one.get(name, np.nan) for name in layout.features] for one in found])
    cells = {"image": as_text(case.name), "frame": plan.frame, "region": _region(case), "error": as_text(error)}
    cells |= {column: as_text(getattr(case, column)) for column in _GIVEN}
    cells |= {str(as_text(name)): as_text(case.cells.get(header)) for header, name in layout.own.items()}
    return _Row(_csv_line([cells.get(name, found[0].get(name)) for name in layout.columns]), error, repeats)


def _region(case: Case) -> str | None:
    return "mask" if case.has_mask else "roi" if case.roi else None


def _csv_line(cells: Sequence[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue()


def _output_problems(
    output: Path, beside: Sequence[Path], inputs: Sequence[Path], cases: Sequence[Case], *, overwrite: bool
) -> list[str]:
    if output.is_dir() or output.suffix.lower() != ".csv":
        return [f"{output} is not the name of a CSV file. Give one such as features.csv."]
    for folder in output.parents:
        if folder.is_file():
            return [f"{folder} is a file, so it cannot hold the output. Give another folder."]
    problems = []
    for file in filter(Path.exists, (output, *beside)):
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
    if "log" in settings.filters and any(plan.one_slice for plan in plans):
        logger.warning("A volume of one slice has no Laplacians. To measure it as a 2D picture, write 0 in `frame`.")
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
