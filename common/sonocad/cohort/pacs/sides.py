"""Left and right, as sheets, sonographers and folders spell them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from sonocad.cohort.identifiers import folded, words

Side = Literal["left", "right", "both"]

_WORDS: dict[Side, str] = {
    "left": "left|links|linke[rns]?|gauche|sinistr[ao]|izquierd[ao]|esquerd[ao]|слева|лев(ая|ый|ой)",
    "right": "right|rechts|rechte[rns]?|droite?|destr[ao]|derech[ao]|direit[ao]|справа|прав(ая|ый|ой)",
    "both": "both|bilat|bilateral|beidseits|bds",
}
_LETTERS: dict[Side, str] = {"left": "l|左", "right": "r|右", "both": "b|双"}
# Safe in a column of sides, and nowhere else: dx is also the diagnosis, and Li a name.
_SHORT: dict[Side, str] = {
    "left": "lt|li|sx|sin|g|izq|л|лев",
    "right": "rt|re|dx|dex|d|der|dch[ao]|п|прав",
    "both": r"l ?[+/&] ?r|r ?[+/&] ?l",
}


@lru_cache(maxsize=4096)
def read_side(cell: str) -> Side | None:
    """The side that a cell is, or the only one that it mentions, as in "left parotid"."""
    return bare_side(cell) or _only_side(cell, of="description")


def side_of_column(header: str, headers: Iterable[str]) -> Side | None:
    """That of `Grade left`. A mere L or RT may be litres or radiotherapy, so it needs a twin for the other side."""
    side, own = _only_side(header, of="file"), words(header)
    twins = (
        other
        for other in headers
        if _only_side(other, of="file") not in (None, side)
        and len(words(other)) == len(own)
        and sum(map(str.__ne__, words(other), own)) == 1
    )
    return side if sides_in(header, of="folder") or any(twins) else None


def _only_side(text: str, *, of: Literal["description", "file"]) -> Side | None:
    return next(iter(sides)) if len(sides := sides_in(text, of=of)) == 1 else None


@lru_cache(maxsize=4096)
def bare_side(cell: str) -> Side | None:
    text = folded(cell).rstrip(".侧")
    return next(
        (side for side in _WORDS if re.fullmatch(f"{_WORDS[side]}|{_LETTERS[side]}|{_SHORT[side]}", text)), None
    )


def sides_in(text: str, *, of: Literal["description", "file", "folder"]) -> set[Side]:
    """The sides that a text mentions.

    A lone letter is not always one: after an organ L may be longitudinal, and folders are named with initials.
    """
    text = folded(text)
    found = {side for side, names in _WORDS.items() if re.search(rf"(?<![^\W\d_])({names})(?![^\W\d_])", text)}
    for side in "left", "right":
        latin, chinese = _LETTERS[side].split("|")
        patterns = {
            "description": rf"^{latin} |(?<![^\W\d_]){latin}t(?![^\W\d_])|{chinese}",
            "file": rf"(?<![^\W\d_])({latin}t?|{chinese})(?![^\W_])|{chinese}侧",
            "folder": rf"^({latin}t?|{chinese})$|{chinese}侧",
        }
        if re.search(patterns[of], text):
            found.add(side)
    return found
