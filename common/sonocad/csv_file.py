"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from sonocad.files import atomic

# A spreadsheet would run such text as a formula. What looks escaped is escaped too, so that it reads back as it was.
_FORMULA = re.compile(r"(?![+-]?[\d.]*\Z)'*[=+\-@\t\r]")


def write_csv(path: Path, rows: Sequence[Sequence[object]]) -> None:
    """The first row is the header."""
    with atomic(path) as partial, open_csv(partial, rows) as stream:
        # Nine digits are all of a float32, so that the figures can be recomputed exactly.
        csv.writer(stream).writerows([f"{v:.9g}" if isinstance(v, float) else as_text(v) for v in row] for row in rows)


def open_csv(path: Path, content: Iterable[object]) -> TextIO:
    # Without a byte-order mark Excel garbles accents, and with one some scripts miss the first column.
    encoding = "utf-8" if all(str(part).isascii() for part in content) else "utf-8-sig"
    # A file's name from an old archive may be no Unicode at all.
    return path.open("w", newline="", encoding=encoding, errors="backslashreplace")


def as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell, 1) else cell
