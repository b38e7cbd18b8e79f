"""A CSV or xlsx file as rows of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from zipfile import BadZipFile

import charset_normalizer

from sonocad.errors import Refusal

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MAX_TITLE_ROWS = 20
# A table has too few accents to tell the Latin code pages apart, so the commonest stands for them all.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252", "cp1251", "gb18030"]


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: dict[int, dict[str, str]]
    """Cells by `column_key`, under the row number that a spreadsheet shows."""


def column_key(header: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "_".join(header.casefold().split())


def read_table(path: Path, *, key_columns: Sequence[str]) -> Table:
    """Read the table whose header row names one of `key_columns`. Titles above that row are passed over."""
    try:
        grids = _sheets(path) if path.suffix.lower() in (".xlsx", ".xlsm") else [_grid(path, key_columns)]
    except (OSError, BadZipFile, KeyError, csv.Error) as error:
        raise Refusal(f"{path} cannot be read as a table ({error}). Save it again as CSV or xlsx.") from error
    found = [(grid, top) for grid in grids if (top := _header_row(grid, key_columns)) is not None]
    if not found:
        first = next((row for grid in grids for row in grid if any(row)), [])
        raise Refusal(
            f"{path} has no column {key_columns[-1]!r}; its first row is {', '.join(first)[:200]!r}. "
            "Name the column that holds the image paths with --column image=NAME."
        )
    if len(found) > 1:
        raise Refusal(f"{path} has {len(found)} sheets with a column {key_columns[-1]!r}. Keep one of them.")
    grid, top = found[0]
    keys = [column_key(header) for header in grid[top]]
    problems = [
        f"{path} has {count} columns named {key!r}. Rename all but one."
        for key, count in Counter(filter(None, keys)).items()
        if count > 1
    ]
    rows = {number: row for number, row in enumerate(grid[top + 1 :], top + 2) if any(row)}
    problems += [
        f"{path}, row {number}: has more cells than the header. Put quotes around text that holds a comma."
        for number, row in rows.items()
        if any(row[len(keys) :])
    ]
    if problems:
        raise Refusal(problems)
    cells = {
        number: {key: cell for key, cell in zip(keys, row, strict=False) if key and cell}
        for number, row in rows.items()
    }
    return Table([header for header in grid[top] if header], cells)


def _header_row(grid: list[list[str]], key_columns: Sequence[str]) -> int | None:
    tops = enumerate(grid[: MAX_TITLE_ROWS + 1])
    wanted = set(map(column_key, key_columns))
    return next((top for top, row in tops if wanted.intersection(map(column_key, row))), None)


def _grid(path: Path, key_columns: Sequence[str]) -> list[list[str]]:
    text = str(charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best() or "")
    # The separator is what stands beside the key column. Guessing from the rows would trip over
    # decimal commas and the bars between mask paths.
    name = "|".join(re.escape(column_key(column)).replace("_", "[ _]+") for column in key_columns)
    header = re.search(rf'(?im)(?:^|([,;\t]))[ "]*(?:{name})[ "]*(?:([,;\t])|\r?$)', text.replace("\r", "\n"))
    separator = (header and (header[1] or header[2])) or ","
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _sheets(path: Path) -> list[list[list[str]]]:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
    return [[[_text(cell) for cell in row] for row in sheet.values] for sheet in book.worksheets]


def _text(cell: object) -> str:
    if isinstance(cell, datetime):
        return cell.date().isoformat()
    return "" if cell is None else str(cell).strip()
