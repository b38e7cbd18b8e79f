"""`sonocad report`: the report of a run or an evaluation again, from its stored predictions."""

import csv
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sonocad.bundle import Config, open_model
from sonocad.bundle.stored import read_stored
from sonocad.cohort import Case, DataOptions, read_cohort
from sonocad.csv_file import from_text
from sonocad.errors import Refusal
from sonocad.evaluation.diagnosis import Scored
from sonocad.files import write_json
from sonocad.inference.operating_point import OperatingPoint
from sonocad.report import write_report
from sonocad.report.methods import Method
from sonocad.runs.output_folder import OutputFolder, report_files
from sonocad.runs.record import base_record, read_record, recorded_options
from sonocad.runs.report_data import FILE, Analysis, ReportData
from sonocad.runs.scores import Scores
from sonocad.workflows.analysis import OPTIONAL, analyse, analysis_problems
from sonocad.workflows.results import log_results, other_columns

logger = logging.getLogger(__name__)

_WITHOUT_TABLE = (
    f"This folder has no {FILE}, which sonocad 0.1.0 did not write. So this report knows only the tested cases, "
    "and none of the table's own columns unless --data gives them."
)


def report(
    run: Path,
    output: Path | None = None,
    *,
    reader: Sequence[str] | None = None,
    subgroup: Sequence[str] | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    data: Path | None = None,
    options: DataOptions | None = None,
    overwrite: bool = False,
) -> int:
    """Write the report, its plots and its tables into `output`, or in the place of those of `run`.

    A setting that is given replaces the run's own. The model, predictions.csv and the run's metrics.json never change.

    Args:
        data: a table of the same scans, read with `options`, whose own columns are added to the stored ones.
    """
    scores, stored = Scores.read(run), read_stored(run, "metrics.json")
    known = ReportData.read(run)
    if known is None:
        known = _from_other_files(run, scores)
        stored["cautions"] = [*stored["cautions"], _WITHOUT_TABLE]
    if data:
        known = _with_columns(known, data, options or DataOptions(), recorded_options(run))
    changes: dict[str, Any] = {key: list(own) for key, own in (("reader", reader), ("subgroup", subgroup)) if own}
    if sensitivity is not None or specificity is not None:
        changes |= {"sensitivity": sensitivity, "specificity": specificity}
    analysis = replace(known.analysis, **changes)
    elsewhere = output and output.resolve() != run.resolve()
    folder = OutputFolder(output, "results", overwrite=overwrite) if output and elsewhere else None
    problems = [*(folder.problems() if folder else ()), *analysis_problems(analysis, known.cases, scores.task)]
    if problems:
        raise Refusal(problems)

    by_code = {case.code: case for case in known.cases}
    pairs = [(by_code[case.code], prediction) for case, prediction in scores.pairs]
    point, late = OperatingPoint.of(asdict(analysis)), list(_chosen_afterwards(analysis, known.analysis))
    if point and point != OperatingPoint.of(asdict(known.analysis)):
        _move_thresholds(pairs, scores, known, point)
        late.append(f"the threshold for {point}, which the saved model, the overlays and predictions.csv do not use")
    if data:
        late.append("the values of the table that was given with --data")
    metrics = {key: value for key, value in stored.items() if key not in OPTIONAL}
    metrics |= analyse(pairs, scores.task, known, analysis) | {"images": stored["images"], "chosen_afterwards": late}
    metrics["excluded"] += stored["images"] - len(pairs)

    def write(into: Path) -> None:
        about: dict[str, Any] = {"title": known.title, "method": known.method, "subgroup": analysis.subgroup}
        write_report(into, pairs, cohort=known.cases, task=scores.task, metrics=metrics, pictures=run, **about)

    if folder:
        with folder.claim():
            folder.clear_work()
            write(folder.staging)
            write_json(folder.staging / "metrics.json", metrics)
            write_json(folder.staging / folder.record, base_record(only_simulated=metrics["simulated"]))
            folder.publish()
        folder.finish()
    else:
        with TemporaryDirectory(dir=run, prefix=".report-") as name:
            write(Path(name))
            _replace_report(Path(name), run)
    log_results(metrics, folder.path if folder else run)
    return 0


def _chosen_afterwards(analysis: Analysis, planned: Analysis) -> Iterator[str]:
    for noun, now, before in (
        ("readers", analysis.reader, planned.reader),
        ("subgroups", analysis.subgroup, planned.subgroup),
    ):
        if set(now) != set(before):
            yield f"the {noun} ({', '.join(now)}{', in place of ' if before else ''}{', '.join(before)})"


def _move_thresholds(pairs: Scored, scores: Scores, known: ReportData, point: OperatingPoint) -> None:
    """Set each fold's thresholds on its own held-out training scores, and predict its classes again."""
    thresholds: dict[int | None, Mapping[str, float]] = {}
    for case, prediction in pairs:
        if case.fold not in thresholds:
            thresholds[case.fold] = {name: point.threshold(own) for name, own in known.held_out_for(case).items()}
        if not thresholds[case.fold]:
            raise Refusal(
                f"--{point.figure} needs the scores of the model's held-out training cases, and this folder has none. "
                f"A threshold from the tested cases would flatter the model. Train again with --{point.figure}."
            )
        prediction.move_thresholds(thresholds[case.fold], scores.task)


def _replace_report(new: Path, run: Path) -> None:
    written = {run / file.relative_to(new): file for file in new.rglob("*") if file.is_file()}
    for place, file in written.items():
        place.parent.mkdir(exist_ok=True)
        file.replace(place)
    for stale in set(report_files(run)) - written.keys():
        stale.unlink()


def _from_other_files(run: Path, scores: Scores) -> ReportData:
    """What scores.json, predictions.csv and run.json can tell."""
    rows = {}
    if (run / "predictions.csv").is_file():
        with (run / "predictions.csv").open(encoding="utf-8-sig", errors="replace", newline="") as stream:
            rows = {row.get("case"): row for row in csv.DictReader(stream)}
    cases = [case for case, _ in scores.pairs]
    for case in cases:
        row = rows.get(case.code, {})
        case.name, case.frame = from_text(row.get("image", "")), int(row["frame"]) if row.get("frame") else None
        if scores.facts["grouped_by"] == "patient":
            case.patient = row.get("patient") or str(case.group)
    record = read_record(run)
    method = Method.of(Config.load(run, "inference"), open_model(run), record) if record else Method("", {})
    title = f"{scores.facts['bundle']}: {'training report' if record else 'external validation'}"
    return ReportData(title=title, method=method, cases=cases, analysis=Analysis.of(record.get("settings", {})))


def _with_columns(known: ReportData, table: Path, options: DataOptions, usual: DataOptions) -> ReportData:
    """Add the cells of a later version of the table. A scan is found by its `image`, as written, and its `frame`."""
    cohort = read_cohort(table, replace(options, for_training=False), usual=usual)
    rows: dict[tuple[str, int | None], list[Case]] = {}
    for row in cohort.cases:
        rows.setdefault((row.name, row.frame), []).append(row)
    problems = list(cohort.problems)
    for case in (case for case in known.cases if not case.fault):
        own = rows.get((case.name, case.frame)) or rows.get((case.name, None), [])
        if not own or any(row.extra != own[0].extra for row in own):
            problems.append(f"{cohort.source} needs one row for {case.name!r}, with the `image` that it had before.")
        else:
            case.extra, case.site = case.extra | own[0].extra, own[0].site or case.site
    if problems:
        raise Refusal(problems)
    headers = other_columns(cohort, asdict(usual), asdict(options))
    return replace(known, columns=list(dict.fromkeys((*known.columns, *headers))))
