"""Left and right, as sheets, sonographers and folders spell them."""

import re
from typing import Literal

from sonocad.cohort.identifiers import folded

Side = Literal["left", "right", "both"]

_WORDS: dict[Side, str] = {
    "left": "left|lt|links|linke[rns]?|gauche|sinistr[ao]|izquierd[ao]|esquerd[ao]|слева",
    "right": "right|rt|rechts|rechte[rns]?|droite?|destr[ao]|derech[ao]|direit[ao]|справа",
    "both": "both|bilat|bilateral|beidseits|bds",
}
_LETTERS: dict[Side, str] = {"left": "l|左", "right": "r|右", "both": "b|双"}
# Safe in a column of sides, and nowhere else: dx is also the diagnosis, and Li a name.
_SHORT: dict[Side, str] = {"left": "li|sx|sin", "right": "re|dx|dex", "both": r"l ?[+/&] ?r|r ?[+/&] ?l"}


def read_side(cell: str) -> Side | None:
    text = folded(cell).rstrip(".侧")
    return next(
        (side for side in _WORDS if re.fullmatch(f"{_WORDS[side]}|{_LETTERS[side]}|{_SHORT[side]}", text)), None
    )


def sides_in(text: str, *, letters: Literal["first", "anywhere", "never"]) -> set[Side]:
    """The sides that a description or a file's name mentions.

    Args:
        letters: Where a lone L or R counts. After an organ's name, L may be longitudinal; in a name, an initial.
    """
    text = folded(text)
    found = {side for side, words in _WORDS.items() if re.search(rf"(?<![^\W\d_])({words})(?![^\W\d_])", text)}
    for side in "left", "right":
        latin, chinese = _LETTERS[side].split("|")
        patterns = {
            "first": rf"^{latin} |{chinese}",
            "anywhere": rf"(?<![^\W\d_])({latin}|{chinese})(?![^\W_])|{chinese}侧",
            "never": rf"^({latin}|{chinese})$|{chinese}侧",
        }
        if re.search(patterns[letters], text):
            found.add(side)
    return found
