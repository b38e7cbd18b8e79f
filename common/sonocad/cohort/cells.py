"""What the cells of one row mean."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

from sonocad.cohort.case import COLUMNS, DOTS, Box, Case

NOT_FILLED_IN = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


def plain(text: str) -> str:
    """A class or identifier without the `.0` that a spreadsheet adds to whole numbers."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(normalize("NFKC", text).split()))


def _number(text: str) -> float:
    value = float(normalize("NFKC", text).replace(",", "."))
    if not math.isfinite(value) or value < 0:
        raise ValueError(text)
    return value


def _index(text: str) -> int:
    if not (value := _number(text)).is_integer():
        raise ValueError(text)
    return int(value)


def _spacing(text: str) -> float:
    if not (value := _number(text)):
        raise ValueError(text)
    return value


def _box(text: str) -> Box:
    x0, y0, x1, y1 = (round(_number(part)) for part in re.split(r"[\s,;]+", text.strip("[]() ")))
    if x1 <= x0 or y1 <= y0:
        raise ValueError(text)
    return x0, y0, x1, y1


_BOX = "four numbers, x0 y0 x1 y1, with x0 < x1 and y0 < y1"
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "label": (plain, ""),
    "patient": (plain, ""),
    "site": (plain, ""),
    "date": (str, ""),
    "fold": (_index, "a whole number from 0"),
    "frame": (_index, "a whole number from 0"),
    "spacing_mm": (_spacing, "the size of a pixel in millimetres, above 0"),
    "roi": (_box, _BOX),
    "box": (_box, _BOX),
}


def parse_row(cells: Mapping[str, str], *, folder: Path, where: str) -> Case:
    """The case in a row whose columns have our names. Bad cells become its `fault`."""
    # A dash for a label may be the class beside "+", which only the whole column can tell.
    cells = {
        column: text
        for column, text in cells.items()
        if text.casefold() not in NOT_FILLED_IN or (column, text) == ("label", "-")
    }

    def path(text: str) -> Path:
        return folder / text.strip().replace("\\", "/")

    name, mask = cells.get("image", ""), cells.get("mask", "")
    faults = [] if name else ["`image` is empty. Fill in the path, or delete the row."]
    values = {}
    for column, (parse, expected) in _PARSERS.items():
        if column in cells:
            try:
                values[column] = parse(cells[column])
            except ValueError:
                faults.append(f"`{column}` is {cells[column]!r}. Write {expected}.")
    dotted = mask.casefold() == DOTS
    return Case(
        name=name,
        image=path(name),
        where=where,
        masks=() if dotted else tuple(path(part) for part in mask.split("|") if part.strip()),
        dotted=dotted,
        extra={column: text for column, text in cells.items() if column not in COLUMNS},
        fault=" ".join(faults) or None,
        **values,
    )
