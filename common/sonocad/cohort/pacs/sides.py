"""Left and right, as sheets, sonographers and folders spell them."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import combinations
from typing import Literal

from sonocad.cohort.identifiers import folded

Side = Literal["left", "right", "both"]
SIDES = {"left", "right"}

_WORDS: dict[Side, str] = {
    "left": "left|links|linke[rns]?|gauche|sinistr[ao]|izquierd[ao]|esquerd[ao]|слева|лев(ая|ый|ой)"
    "|lew[aoey]|lev[áýé]|vlevo|vänster|venstre|vasen|αριστερ[άήό]|왼쪽|좌측",
    "right": "right|rechts|rechte[rns]?|droite?|destr[ao]|derech[ao]|direit[ao]|справа|прав(ая|ый|ой)"
    "|praw[aoey]|prav[áýé]|vpravo|höger|hø[jy]re|oikea|δεξι[άό]|오른쪽|우측",
    "both": "both|bilat|bilateral|beidseits|bds",
}
# Safe in a column of sides, and nowhere else: dx is also the diagnosis, and Li a name.
_SHORT: dict[Side, str] = {
    "left": "l|lt|li|sx|sin|g|izq|л|лев|左|sol|bal|좌",
    "right": "r|rt|re|dx|dex|d|der|dch[ao]|п|прав|右|sağ|jobb|우",
    "both": r"b|双|l ?[+/&] ?r|r ?[+/&] ?l",
}
# A lone letter is not always a side: after an organ L may be longitudinal, and folders are named with initials.
_LETTERS: dict[Side, str] = {"left": "l左", "right": "r右"}
_MENTIONS = {
    "description": r"^{0} |(?<![^\W\d_]){0}t(?![^\W\d_])|{1}",
    "file": r"(?<![^\W\d_])({0}t?|{1})(?![^\W_])|{1}侧",
    "folder": r"^({0}t?|{1})$|{1}侧",
}


@lru_cache(maxsize=4096)
def read_side(cell: str) -> str:
    """The side that a cell is, or the only one that it mentions, as in "left parotid". Other text stays, folded."""
    mentioned = sides_in(cell, of="description")
    return bare_side(cell) or (mentioned.pop() if len(mentioned) == 1 else folded(cell))


def header_side(header: str) -> Side | None:
    """The one side that a header such as `GradeLeft` mentions."""
    mentioned = sides_in(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header), of="description") - {"both"}
    return mentioned.pop() if len(mentioned) == 1 else None


def twin_side(header: str, headers: Collection[str]) -> Side | None:
    """The side of a column that has a twin for the other side, as `LPG` has in `RPG`."""
    for start, end in combinations(range(min(len(header), 80) + 1), 2):
        side, before, after = bare_side(header[start:end]), header[:start], header[end:]
        twins = (other for other in headers if other.startswith(before) and other.endswith(after))
        if side and any({side, bare_side(twin[start:].removesuffix(after))} == SIDES for twin in twins):
            return side
    return None


@lru_cache(maxsize=4096)
def bare_side(cell: str) -> Side | None:
    """The side that the whole text names."""
    text = folded(cell).rstrip(".侧")
    return next((side for side in _WORDS if re.fullmatch(f"{_WORDS[side]}|{_SHORT[side]}", text)), None)


def sides_in(text: str, *, of: Literal["description", "file", "folder"]) -> set[Side]:
    """The sides that a text mentions."""
    text = folded(text)
    found = {side for side, names in _WORDS.items() if re.search(rf"(?<![^\W\d_])({names})(?![^\W\d_])", text)}
    return found | {side for side, letters in _LETTERS.items() if re.search(_MENTIONS[of].format(*letters), text)}
