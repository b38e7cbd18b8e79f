"""The filled rows of a sheet, and the limits on them."""

from collections.abc import Iterable, Iterator

MAX_BYTES = 50_000_000
"""Of a CSV file, or of a workbook's unpacked text."""
MAX_ROWS = 100_000
MAX_COLUMNS = 2_000
MAX_CELLS = 2_000_000
LAST_ROW = 1_048_576
"""Where a spreadsheet ends. Up to here, a CSV file's empty rows are passed over."""

Row = tuple[int, list[str]]
"""The number that a spreadsheet shows, and the cells."""


class TooLarge(Exception):
    """Its argument is the limit, in words."""


def filled_rows(rows: Iterable[list[str]]) -> Iterator[Row]:
    filled = cells = 0
    for number, row in enumerate(rows, 1):
        if any(row) and any(row := [cell.strip() for cell in row]):
            filled, cells = filled + 1, cells + len(row)
            if any(row[MAX_COLUMNS:]):
                raise TooLarge(f"{MAX_COLUMNS:,} columns")
            if cells > MAX_CELLS:
                raise TooLarge(f"{MAX_CELLS:,} cells")
            yield number, row
        if filled > MAX_ROWS or number > LAST_ROW:
            raise TooLarge(f"{MAX_ROWS:,} rows")
