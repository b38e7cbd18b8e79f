"""--pattern: what a scan's path says, and the patterns to propose for a user's own names."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations

from sonocad.cohort.dates import DATE_IN_NAME
from sonocad.cohort.identifiers import folded, stem, without_zeros
from sonocad.cohort.pacs.sides import SIDES, bare_side
from sonocad.errors import Refusal

_SHAPES = {
    "*": re.compile(r"[^/]*"),
    "{patient}": re.compile(r"[^/]+"),
    "{accession}": re.compile(r"[^/]+"),
    "{side}": re.compile(r"[^\W_]+"),
    "{date}": re.compile(r"\d{1,4}([-_. ])(\d\d?|[a-z]{3})\1\d{1,4}|\d{8}"),
}
_TOKEN = re.compile(rf"{DATE_IN_NAME.pattern}|\d+|[^\W\d_]+|.")
_LONGEST, _MOST_SAMPLES = 200, 300


class Pattern:
    """A pattern such as `visit_*_{patient}_{side}.png`. It fits the end of a path, with or without the extension."""

    def __init__(self, text: str) -> None:
        plain = folded(text).replace("\\", "/").removeprefix("./").strip("/")
        self._pieces = [piece for piece in re.split(r"(\*|\{[^{}]*\}|[{}])", plain) if piece]
        self._depth = plain.count("/") + 1
        if len(text) > _LONGEST:
            raise Refusal(f"--pattern is past the limit of {_LONGEST} characters. Write * for the parts that vary.")
        for piece in self._pieces:
            if piece[0] in "{}" and piece not in _SHAPES:
                raise Refusal(f"--pattern has {piece!r}, which is none of {', '.join(_SHAPES)}.")

    def readings(self, parts: tuple[str, ...]) -> list[dict[str, str]]:
        """Every way in which a path fits, as the text of each field."""
        *folders, name = map(folded, parts[-self._depth :])
        found = self._fit("/".join((*folders, name))) or self._fit("/".join((*folders, stem(name))))
        return [dict(pairs) for pairs in sorted(map(sorted, found)) if len(dict(pairs)) == len(pairs)]

    def _fit(self, path: str) -> set[frozenset[tuple[str, str]]]:
        @cache
        def fit(index: int, start: int) -> set[frozenset[tuple[str, str]]]:
            if index == len(self._pieces):
                return {frozenset()} if start == len(path) else set()
            piece = self._pieces[index]
            if piece not in _SHAPES:
                return fit(index + 1, start + len(piece)) if path.startswith(piece, start) else set()
            found: set[frozenset[tuple[str, str]]] = set()
            for end in range(start, len(path) + 1):
                splits_number = 0 < end < len(path) and path[end - 1 : end + 1].isdecimal()
                if not splits_number and _SHAPES[piece].fullmatch(path, start, end):
                    own = set() if piece == "*" else {(piece[1:-1], path[start:end])}
                    found |= {rest | own for rest in fit(index + 1, end)}
            return found

        return fit(0, 0)


def propose(paths: Sequence[tuple[str, ...]], column: str, known: Collection[str]) -> list[str]:
    """Lines that each offer a pattern under which paths hold identifiers of the sheet, those that hold most first."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for parts in paths[:: 1 + len(paths) // _MOST_SAMPLES]:
        for depth, name in enumerate(parts):
            cuts = [match.start() for match in _TOKEN.finditer(name)] + [len(name)]
            below = [part if "{" in part else "*" for part in map(_general, parts[depth + 1 :])]
            for start, end in combinations(cuts, 2):
                if without_zeros(name[start:end]) in known and name[start] != " " != name[end - 1]:
                    pattern = "/".join((f"{_general(name[:start])}{{{column}}}{_general(name[end:])}", *below))
                    found[pattern][name[start:end]] = f"{'/'.join(parts)!r} as {column} {name[start:end]}"
    introduced = re.compile(rf"(?i){column[:3]}[a-z]*[-_ ]?\{{{column}")  # as in pat_{patient}
    best = sorted(found, key=lambda own: (len(found[own]), bool(introduced.search(own))), reverse=True)[:3]
    return [f'  --pattern "{pattern}" reads {found[pattern].popitem()[1]}.' for pattern in best]


def _general(text: str) -> str:
    """A part of a name with its dates, sides and numbers left open. Words stay, since they may tell groups apart."""

    def general(match: re.Match[str]) -> str:
        if DATE_IN_NAME.fullmatch(match[0]):
            return "{date}"
        if bare_side(match[0]) in SIDES and match[0] not in "dgDG":
            return "{side}"
        return "*" if match[0].isdecimal() or match[0] in '"$`%!\\{}' else match[0]  # a shell would act on those

    return _TOKEN.sub(general, text)
