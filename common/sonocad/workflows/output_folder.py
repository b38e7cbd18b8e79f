"""The folder that a job writes to. Results are gathered aside, and take their places only when all is done."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from sonocad.bundle.locate import UNFINISHED
from sonocad.bundle.weights import RECORD, WEIGHTS
from sonocad.cohort import Case
from sonocad.errors import Refusal
from sonocad.files import atomic, read_json

RESULTS_RECORD = Path("results.json")
"""To predictions and evaluations what `RECORD` is to a run."""

_PLOTS = "roc precision-recall calibration decision-curve dice hd95 detection importances learning differences"
_FOLDERS = {
    "masks": ("case-[0-9]*.png", "case-[0-9]*.nii.gz"),
    "overlays": ("case-[0-9]*.png",),
    "plots": tuple(f"{name}.{kind}" for name in _PLOTS.split() for kind in ("svg", "pdf")),
    "tables": tuple(f"{name}.csv" for name in ("cohort", "figures", "subgroups", "confusion", "differences")),
}
"""What sonocad writes in each. Any other file there is the user's."""
_RESULTS = ("predictions.csv", "metrics.json", "scores.json", "report.html")


class OutputFolder:
    """Only files that sonocad wrote are ever replaced, and only with `overwrite` or if they came from simulated data.

    Args:
        in_place: the folder is the bundle being trained, whose configs and docs stay as they are.
    """

    def __init__(self, path: Path, kind: Literal["run", "results"], *, overwrite: bool, in_place: bool = False) -> None:
        self.path = path
        self.kind = kind
        self.overwrite = overwrite
        self.in_place = in_place
        self.work = path / (UNFINISHED if kind == "run" else ".partial")
        self.staging = self.work / "staging"
        self.record = RECORD if kind == "run" else RESULTS_RECORD

    def problems(self) -> list[str]:
        path = self.path
        if path.exists() and not path.is_dir():
            return [f"{path} is a file. Give a folder for the output."]
        is_run = any((path / name).exists() for name in (RECORD, WEIGHTS, UNFINISHED))
        if self.kind == "results" and is_run:
            return [f"{path} holds a training run. Give another folder for the output."]
        if (path / self.record).is_file():
            record = read_json(path / self.record)
            if not isinstance(record, dict) or "sonocad" not in record:
                return [f"{path / self.record} was not written by sonocad. Give another folder for the output."]
            replaceable = record["only_simulated"]
        elif self.in_place or self.work.is_dir():
            replaceable = not (path / WEIGHTS).exists() or (self.staging / WEIGHTS).exists()
        else:
            theirs = [name for name in self._names() if (path / name).exists()]
            if not theirs:
                return []
            return [f"{path} already holds {', '.join(theirs)}, which would be replaced. Give another folder."]
        if replaceable or self.overwrite:
            return []
        what = "a finished model" if self.kind == "run" else "earlier results"
        return [f"{path} holds {what}. Give another folder, or add --overwrite to replace what is there."]

    @property
    def own_folders(self) -> list[Path]:
        """Where this job's own pictures lie, which are no scans to predict."""
        return [self.work, *(self.path / name for name in _FOLDERS)]

    def threats_to(self, cases: Sequence[Case]) -> list[str]:
        """Problems if the job would replace its own input, such as earlier masks that the user has corrected."""
        replaced = {file.resolve() for file in self._own_files()}
        inputs = (file for case in cases for file in (case.image, *case.masks) if replaced)
        lost = next((file for file in inputs if file.resolve() in replaced), None)
        return (
            [f"{lost} is an input, and writing to {self.path} would replace it. Give another folder."] if lost else []
        )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder against other processes."""
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise Refusal(f"Another process is writing to {self.path}. Wait for it, or give another folder.") from None
        try:
            yield
        finally:
            lock.release()

    def clear_work(self) -> None:
        for entry in self.work.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != "lock":
                entry.unlink()

    def publish(self) -> None:
        """Put the staged files in place. The record comes last: until it is there, the job counts as unfinished."""
        staged = [file.relative_to(self.staging) for file in self.staging.rglob("*") if file.is_file()]
        for file in *self._own_files(), *(self.path / name for name in _RESULTS):
            file.unlink(missing_ok=True)
        for name in _FOLDERS:
            with suppress(OSError):  # It stays if the user has put files of their own there.
                (self.path / name).rmdir()
        for file in sorted(staged, key=lambda file: (file == self.record, file == WEIGHTS)):
            # Copied, not moved: a run that is stopped here must find its folds' files again.
            with atomic(self.path / file) as partial:
                shutil.copyfile(self.staging / file, partial)

    def finish(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def _own_files(self) -> list[Path]:
        return [file for name, kinds in _FOLDERS.items() for kind in kinds for file in (self.path / name).glob(kind)]

    def _names(self) -> tuple[str, ...]:
        of_a_run = ("configs", "docs", "models", "LICENSE", "simulated", "trained_on.json")
        return (*_FOLDERS, *_RESULTS, *(of_a_run if self.kind == "run" else ()))
