"""report.html: one offline file, without paths or identifiers, and its plots and tables as files of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.cohort import Case, Task
from sonocad.cohort.case import HARMLESS_COLUMNS
from sonocad.cohort.tables.table import column_key
from sonocad.evaluation.diagnosis import Scored
from sonocad.report.galleries import galleries
from sonocad.report.html import write_page
from sonocad.report.methods import Method, checklist, methods_paragraph
from sonocad.report.plots import draw_plots
from sonocad.report.tables import cohort_table, write_tables


def write_report(
    folder: Path,
    pairs: Scored,
    *,
    cohort: Sequence[Case],
    task: Task,
    metrics: Mapping[str, Any],
    title: str,
    method: Method,
) -> None:
    """Write the report into `folder`, which already holds the overlays. `pairs` are the tested part of `cohort`."""
    write_tables(folder, metrics, table := cohort_table(cohort, task))
    write_page(
        folder / "report.html",
        "report",
        title=title,
        metrics=metrics,
        task=task,
        cohort=table,
        usable=len(cohort),
        plots=draw_plots(folder, pairs, task, metrics),
        galleries=galleries(folder, pairs, task),
        methods=methods_paragraph(method, metrics),
        checklist=checklist(method, metrics),
        settings=_shown(method.settings),
    )


def _shown(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without text that may name someone: a sheet, the value of a filter, or a remark that was typed for a label."""

    def label(text: object) -> object:
        return "(text)" if len(str(text).split()) > 1 else text

    where = settings.get("where", {})
    shown = {
        **settings,
        "drop": list(map(label, settings.get("drop", ()))),
        "merge": {label(old): new for old, new in settings.get("merge", {}).items()},
        "where": {key: value if column_key(key) in HARMLESS_COLUMNS else "(text)" for key, value in where.items()},
    }
    return {
        key: value for key, value in shown.items() if value not in (None, [], {}) and key not in ("simulated", "sheet")
    }
