"""Progress with the time left: a bar in a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

logger = logging.getLogger(__name__)

Progress = Callable[[float, str], None]
"""Takes the share of the job that is done, and what is being done now."""

SECONDS_BETWEEN_LINES = 15


def silent(done: float, text: str) -> None:
    """A `Progress` that shows nothing."""


def subtask(progress: Progress, start: float, end: float, name: str = "") -> Progress:
    """Let a step count from 0 to 1 while it fills `start` to `end` of the whole job."""
    return lambda done, text: progress(start + done * (end - start), ", ".join(filter(None, (name, text))))


@contextmanager
def show_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bar = Bar(
        *columns,
        TextColumn("{task.fields[left]}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=1, left="")
    # The pace is measured from the first report, since a resumed job starts part of the way in.
    first: tuple[float, float] | None = None
    next_line = time.monotonic() + 2

    def progress(done: float, text: str) -> None:
        nonlocal first, next_line
        now = time.monotonic()
        first = first or (now, done)
        if done <= first[1]:
            return
        left = f"{timedelta(seconds=round((now - first[0]) * (1 - done) / (done - first[1])))} left"
        bar.update(task, completed=done, description=text, left=left)
        if bar.disable and now >= next_line:
            logger.info("%s: %.0f%% done, about %s", text, 100 * done, left)
            next_line = now + SECONDS_BETWEEN_LINES

    with bar:
        yield progress
