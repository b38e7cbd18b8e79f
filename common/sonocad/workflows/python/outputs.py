"""What `train`, `evaluate` and `check` return."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sonocad.csv_file import from_text
from sonocad.files import read_json

_TEXT_COLUMNS = ("image", "predicted", "label", "counted_as", "patient")
_MOST_DETAILS = 5


@dataclass(frozen=True, repr=False)
class Outputs:
    """The folder that was written. It serves as a path, so a run can be given to `load` or `evaluate`."""

    folder: Path
    failed: int
    """The number of cases on which the model failed. Their rows have an `error`."""

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        return read_json(self.folder / "metrics.json")

    @cached_property
    def predictions(self) -> Any:
        """predictions.csv as a DataFrame, in which classes and patients are text even if they look like numbers."""
        import pandas as pd

        file, types = self.folder / "predictions.csv", dict.fromkeys(_TEXT_COLUMNS, str)
        table = pd.read_csv(file, dtype=types, keep_default_na=False, na_values=[""])
        return table.rename(columns=from_text).map(lambda cell: from_text(cell) if isinstance(cell, str) else cell)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        from sonocad.report import wording

        if not self.report.is_file():
            return f"An unfinished run in {self.folder}"
        lines = []
        if (self.folder / "predictions.csv").is_file():
            lines += [*wording.summary(self.metrics), *wording.cautions(self.metrics)]
        if self.metrics["simulated"]:
            lines.append(wording.SIMULATED)
        return "\n".join([*lines, f"Report: {self.report}"])


class Findings(dict[str, Any]):
    """What `check --json` writes. The lists that matter most are attributes too."""

    @property
    def errors(self) -> list[dict[str, Any]]:
        return self["errors"]

    @property
    def warnings(self) -> list[dict[str, Any]]:
        return self["warnings"]

    @property
    def duplicates(self) -> list[list[str]]:
        return self["duplicates"]

    def __repr__(self) -> str:
        lines = [f"Scans: {len(self['cases'])}. Errors: {len(self.errors)}. Warnings: {len(self.warnings)}."]
        for severity, findings in ("Error", self.errors), ("Warning", self.warnings):
            for finding in findings:
                public, *details = finding["message"].splitlines()
                lines += [f"{severity}: {public}", *(f"  {line}" for line in details[:_MOST_DETAILS])]
                if len(details) > _MOST_DETAILS:
                    lines.append(f"  and {len(details) - _MOST_DETAILS:,} more")
        return "\n".join(lines)
