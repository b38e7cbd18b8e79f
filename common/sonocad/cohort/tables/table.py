"""A CSV or xlsx file as rows of text under their header."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from unicodedata import normalize

import charset_normalizer

from sonocad.cohort.tables import workbook
from sonocad.cohort.tables.grid import MAX_BYTES, MAX_COLUMNS, Row, TooLarge, filled_rows
from sonocad.csv_file import from_text
from sonocad.errors import Refusal
from sonocad.in_memory import content_of, in_memory

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS, *_OTHER_WORKBOOKS)
MAX_TITLE_ROWS = 20
_LONGEST_LINE = 50 * MAX_COLUMNS
# A table has too few accents to tell the Latin code pages apart, so the commonest stands for them all.
_CODE_PAGES = ["cp1252", "cp1251", "gb18030"]
_UNICODE = ["ascii", "utf_8", "utf_16"]
_SEPARATORS = "\t;,|"


@dataclass(frozen=True)
class Table:
    headers: list[str]
    rows: dict[int, dict[str, str]]
    """Cells by `column_key`, under the row number that a spreadsheet shows."""
    code_page: str | None = None
    """The encoding in which it was read, if it is not Unicode."""


class NoHeader(Exception):
    """No row names a key column. Its argument is the row that looks most like a header."""


def column_key(header: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return "_".join(normalize("NFKC", header).casefold().split())


def own_names(headers: Iterable[str], *, ours: Iterable[str]) -> dict[str, str]:
    """The name for each of the user's columns in an output: its header, after `input_` if it could pass for ours."""
    taken, names = set(map(column_key, ours)), {}
    for header in headers:
        name = header
        while column_key(name) in taken or column_key(name).startswith("p_"):
            name = f"input_{name}"
        taken.add(column_key(name))
        names[header] = name
    return names


def read_table(
    path: Path, *, key_columns: Collection[str], sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Read the table whose header row names one of `key_columns`. Titles above that row are passed over."""
    suffix, keys = path.suffix.lower(), set(map(column_key, key_columns))
    if suffix in _OTHER_WORKBOOKS:
        raise Refusal(f"{path} is in the {suffix} format, which cannot be read. Save it as xlsx or CSV.")
    if sheet and suffix not in _WORKBOOKS:
        raise Refusal(f"{path} is not a workbook, so it has no sheet {sheet!r}. Leave out --sheet.")
    try:
        encoding = encoding and codecs.lookup(encoding).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise Refusal(f"--encoding {encoding!r} is not known. Give one such as cp1250, cp1253 or cp932.") from None
    try:
        if in_memory(path):  # Its rows count from 0 below the header, as those of a DataFrame do.
            rows, encoding = {number - 2: row for number, row in filled_rows(content_of(path))}, None
        elif suffix in _WORKBOOKS:
            rows, encoding = _of_workbook(path, keys, sheet), None
        else:
            text, encoding = _decode(path, encoding)
            rows = _of_text(path, text, keys)
    except TooLarge as limit:
        raise Refusal(
            f"{path} is past the limit of {limit}. Copy the rows and columns that you need, without the empty ones, "
            "into a new file."
        ) from None
    except (Refusal, NoHeader):
        raise
    except Exception as error:  # a damaged workbook makes its parsers raise nearly every kind
        raise Refusal(
            f"{path} cannot be read as a table ({error}). Save it again as CSV or xlsx, without a password."
        ) from None
    table = _under_header(path, rows, keys, ragged=suffix in _WORKBOOKS)
    return replace(table, code_page=None if encoding in _UNICODE else encoding)


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """A file's text, and the encoding in which it was read."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TooLarge(f"{MAX_BYTES // 10**6} MB")
    # Paths and codes look like noise beside prose, so no reading is rejected as noisy.
    candidates = _UNICODE + ([encoding] if encoding else _CODE_PAGES)
    readings = charset_normalizer.from_bytes(content, threshold=100, cp_isolation=candidates)
    if not readings:
        raise Refusal(f"{path} is not {encoding or 'readable'} text. Name its encoding with --encoding NAME.")
    reading = max(readings, key=lambda reading: reading.encoding == "utf_8")
    return str(reading), reading.encoding


def _of_text(path: Path, text: str, keys: set[str]) -> dict[int, list[str]]:
    # Only the header is shown to the sniffer: titles, decimal commas and the bars between masks would mislead it.
    unwrapped = re.sub(r'"[^"]*"', lambda cell: " ".join(cell[0].splitlines()), text[:_LONGEST_LINE])
    heads = [
        line
        for start in (text[:_LONGEST_LINE], unwrapped)  # a header's cell may hold a line break
        for line in islice(filter(str.strip, start.splitlines()), 5 * MAX_TITLE_ROWS)
    ]
    header = next((line for line in heads if _names(re.split(f'["{_SEPARATORS}]', line), keys)), None)
    if header is None:
        raise NoHeader(max(heads[:MAX_TITLE_ROWS], key=lambda line: len(re.findall(r"\w[\t;,|]", line)), default=""))
    sniffer = csv.Sniffer()
    # A spreadsheet does not quote the semicolon in a header such as `Grade (0=none; 1=mild)` between commas.
    sniffer.preferred = sorted(_SEPARATORS, key=lambda own: not _names(header.replace('"', "").split(own), keys))
    # The bar comes last among equals, and gives a table of one column a separator too.
    dialect = sniffer.sniff(f"{header}|", _SEPARATORS)
    reader = csv.reader(_lines(text), delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    rows: dict[int, list[str]] = {}
    try:
        rows.update(filled_rows(reader))
    except csv.Error:
        raise Refusal(
            f"{path}, row {max(rows, default=0) + 1}: a cell opens a quotation mark that does not close at its end. "
            "Remove it, or save the table from a spreadsheet."
        ) from None
    return rows


def _lines(text: str) -> Iterator[str]:
    stream = io.StringIO(text, newline="")
    while line := stream.readline(_LONGEST_LINE + 1):
        if len(line) > _LONGEST_LINE:
            raise TooLarge(f"{_LONGEST_LINE:,} characters in a row")
        yield line


def _of_workbook(path: Path, keys: set[str], name: str | None) -> dict[int, list[str]]:
    with workbook.open_sheets(path) as sheets:
        if name:
            found = [sheet for sheet in sheets if column_key(sheet.title) == column_key(name)]
            if not found:
                raise Refusal(f"{path} has no sheet {name!r}. Its sheets are {', '.join(s.title for s in sheets)}.")
        else:
            shown = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            found = [sheet for sheet in shown if _header_row(workbook.stream_rows(sheet), keys)] or shown[:1]
        if len(found) > 1:
            titles = ", ".join(sheet.title for sheet in found)
            raise Refusal(f"{path} has a table on {len(found)} sheets: {titles}. Choose one with --sheet NAME.")
        return workbook.read_rows(found[0])


def _names(cells: Iterable[str], keys: set[str]) -> bool:
    return not keys.isdisjoint(column_key(from_text(cell)) for cell in cells)


def _header_row(rows: Iterable[Row], keys: set[str]) -> int | None:
    """The widest of the first rows that name a key column, since a title may name one too.

    Numbers do not count, so that a row of data with the class `patient` is not taken for it.
    """
    named = ((number, row) for number, row in islice(rows, MAX_TITLE_ROWS + 1) if _names(row, keys))
    heads = [(number, {cell for cell in row if any(map(str.isalpha, cell))}) for number, row in named]
    return max(heads, key=lambda head: len(head[1]))[0] if heads else None


def _under_header(path: Path, rows: dict[int, list[str]], keys: set[str], *, ragged: bool) -> Table:
    """In a `ragged` sheet, cells to the right of the header are notes. In a CSV file they show that cells slipped."""
    top = _header_row(rows.items(), keys)
    if top is None:
        heads = islice(rows.values(), MAX_TITLE_ROWS)
        raise NoHeader(", ".join(filter(None, max(heads, key=lambda row: len(set(row)), default=[]))))
    tiers = [rows[top]]
    # A header of two tiers has its key column's name merged down through both.
    for neighbour in top - 1, top + 1:
        shared = [upper for upper, lower in zip(rows[top], rows.get(neighbour, ()), strict=False) if upper == lower]
        if _names(shared, keys):
            tiers.insert(len(tiers) if neighbour > top else 0, rows[neighbour])
    headers = [
        from_text(" ".join(dict.fromkeys(" ".join(cell.split()) for cell in cells)).strip())
        for cells in zip_longest(*tiers, fillvalue="")
    ]
    names, problems, twice = list(map(column_key, headers)), [], set()
    table = Table([header for header in headers if header], {})
    for number, row in rows.items():
        if number > top and row not in tiers:  # tables that were pasted together repeat their header
            if not ragged and any(row[len(names) :]):
                problems.append(
                    f"{path}, row {number}: has more cells than the header. Put quotes around text that holds a comma."
                )
            cells: dict[str, str] = {}
            for name, cell in zip(names, map(from_text, row), strict=False):
                if name and cell and cells.setdefault(name, cell) != cell:
                    twice.add(name)
            if cells:
                table.rows[number] = cells
    problems[:0] = [f"{path} has {names.count(n)} columns named {n!r}. Rename all but one." for n in sorted(twice)]
    if problems:
        raise Refusal(problems)
    return table
