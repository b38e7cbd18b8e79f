"""What the cells of one row mean."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

from sonocad.cohort.case import COLUMNS, DOTS, IMAGE_FILE, JOIN_COLUMNS, Box, Case, Click
from sonocad.cohort.identifiers import GROUPED
from sonocad.cohort.tables.workbook import UNCALCULATED

NOT_FILLED_IN = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
_FAILED_FORMULAS = {UNCALCULATED, "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
_DECIMAL = re.compile(r"-?\d+[.,]\d+")
# What autocorrection makes of a hyphen or an apostrophe, and the invisible characters that pasting brings along.
_LOOKS = str.maketrans("\u2010\u2013\u2014\u2212\u2019", "----'", "\0\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")
_ROUNDED = re.compile(r"(?i)\d([.,]\d+)?e\+\d\d")


def plain(text: str) -> str:
    """A class or identifier as it looks, without the `.0` that a spreadsheet adds to whole numbers."""
    text = " ".join(normalize("NFKC", text).translate(_LOOKS).split())
    return re.sub(r"\.0+$", "", text.replace(",", ".")) if _DECIMAL.fullmatch(text) else text


def identifier(text: str) -> str:
    """A patient's or a visit's identifier. The comma in 1,001 parts thousands, and is no decimal comma."""
    return text.strip() if GROUPED.fullmatch(text.strip()) else plain(text)


def _number(text: str) -> float:
    value = float(normalize("NFKC", text).replace(",", "."))
    if not math.isfinite(value) or value < 0:
        raise ValueError(text)
    return value


def _index(text: str) -> int:
    value = _number(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def _spacing(text: str) -> float:
    value = _number(text.removesuffix("mm"))
    if not value:
        raise ValueError(text)
    return value


def _box(text: str) -> Box:
    x0, y0, x1, y1 = (round(_number(part)) for part in re.split(r"[\s,;]+", text.strip("[]() ")))
    if x1 <= x0 or y1 <= y0:
        raise ValueError(text)
    return x0, y0, x1, y1


def _clicks(text: str) -> tuple[Click, ...]:
    clicks = []
    for click in filter(str.strip, re.split("[;|]", text.casefold())):
        action, x, y = click.replace(", ", " ").split()
        if action not in ("add", "remove"):
            raise ValueError(text)
        clicks.append((int(_number(x)), int(_number(y)), action == "add"))
    return tuple(clicks)


def _path(folder: Path, text: str) -> Path:
    text = text.strip().replace("\\", "/")
    # A Mac stores an accent apart from its letter, and a keyboard types the two as one.
    forms = () if text.isascii() else (text, normalize("NFC", text), normalize("NFD", text))
    return folder / next((form for form in forms if os.access(folder / form.replace("\0", ""), os.F_OK)), text)


_BOX = "four numbers, x0 y0 x1 y1, with x0 < x1 and y0 < y1"
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "label": (plain, ""),
    "patient": (identifier, ""),
    "site": (plain, ""),
    "date": (str, ""),
    "fold": (_index, "a whole number from 0"),
    "frame": (_index, "a whole number from 0"),
    "spacing_mm": (_spacing, "the size of a pixel in millimetres, above 0"),
    "roi": (_box, _BOX),
    "box": (_box, _BOX),
    "clicks": (_clicks, "add or remove, then x and y, for each click, as in: add 120 85; remove 160 90"),
}


def parse_row(cells: Mapping[str, str], *, folder: Path, where: str, keys: Sequence[str] = ("image",)) -> Case:
    """The case in a row whose columns have our names, and which needs one of `keys`. Bad cells become its `fault`."""
    # A dash for a label may be the class beside "+", which only the whole column can tell.
    cells = {
        column: text
        for column, text in cells.items()
        if (seen := text.translate(_LOOKS).casefold()) not in NOT_FILLED_IN or (column, seen) == ("label", "-")
    }
    faults = [
        f"`{column}` is a formula without a result. Open the table in a spreadsheet, mend any error, and save it."
        for column in (*COLUMNS, *JOIN_COLUMNS)
        if cells.get(column) in _FAILED_FORMULAS
    ] + [
        f"`{column}` has lost digits, as a long number does in a spreadsheet. Enter it again, as text."
        for column in ("patient", "accession")
        if _ROUNDED.fullmatch(cells.get(column, ""))
    ]
    faults += [
        f"`{column}` is {cells[column]!r}, whose zeros may be thousands or decimals. Write it without a separator."
        for column in ("patient", "accession")
        if _THOUSANDS.fullmatch(cells.get(column, ""))
    ]
    cells = {column: text for column, text in cells.items() if text not in _FAILED_FORMULAS}
    if not (faults or cells.keys() & keys):
        faults.append(f"`{'` or `'.join(keys)}` is empty. Fill it in, or delete the row.")
    name, mask = cells.get("image", ""), cells.get("mask", "")
    values = {}
    for column, (parse, expected) in _PARSERS.items():
        if column in cells:
            try:
                values[column] = parse(cells[column])
            except ValueError:
                faults.append(f"`{column}` is {cells[column]!r}. Write {expected}.")
    full_path = cells.pop(IMAGE_FILE, "")
    dotted = mask.casefold() == DOTS
    return Case(
        name=name,
        image=Path(full_path)
        if Path(full_path).is_absolute() and os.access(full_path, os.F_OK)
        else _path(folder, name),
        where=where,
        masks=() if dotted else tuple(_path(folder, part) for part in mask.split("|") if part.strip()),
        dotted=dotted,
        extra={column: text for column, text in cells.items() if column not in COLUMNS},
        fault=" ".join(faults) or None,
        **values,
    )
