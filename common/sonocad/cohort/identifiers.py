"""Comparing the identifiers in a sheet with those in headers and in the names of files."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from unicodedata import normalize

_DATE_OR_UID = re.compile(
    r"""(?<!\d) (?: \d{4}([-_.])\d\d\1\d\d
                  | \d\d([-_.])\d\d\2(?:19|20)\d\d (?!([-_.])\d\d\3\d\d(?!\3?\d))  # not 07_01_2021-03-04
                  | \d\d\.\d\d\.\d\d(?!\.\d) )
        (?: [ _T-]\d\d([-_.:])\d\d\4\d\d )? (?!\d)  # the time of day
      | \d+(?:\.\d+){3,}""",
    re.VERBOSE,
)
_COUNTED = {"img", "im", "dsc", "image", "frame"}


def folded(text: str) -> str:
    """Whatever the letter case, the spacing, and the way that the system stores accents."""
    return " ".join(normalize("NFKC", text).casefold().split())


def without_zeros(identifier: str) -> str:
    """What is left of 007 once a spreadsheet has taken it for a number."""
    text = folded(identifier)
    return text.lstrip("0") or "0" if text.isdecimal() else text


def spellings(identifiers: Iterable[str]) -> dict[str, set[str]]:
    """The identifiers that differ only in their leading zeros, such as {"7": {"7", "007"}}."""
    found = defaultdict(set)
    for identifier in identifiers:
        found[without_zeros(identifier)].add(folded(identifier))
    return found


def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", folded(text)))


def undated(name: str) -> str:
    """Without its dates, times and UIDs."""
    return _DATE_OR_UID.sub(" ", name)


def numbers_in(name: str) -> set[str]:
    """All numbers in a name but its dates, also one that is joined to letters, as in Pat007."""
    return set(map(without_zeros, re.findall(r"\d+", undated(name))))


def named_in(name: str, known: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    """The longest run of words in a file's or folder's name that is among `known`, such as P-12 in `US P-12 left`.

    A bare number counts only as the name's first number, since later ones count its scans, as does that of IMG_0007.
    """
    parts = words(undated(name))
    first = next((index for index, part in enumerate(parts) if any(map(str.isdecimal, part))), None)
    for length in range(len(parts), 0, -1):
        for start in range(len(parts) - length + 1):
            run = parts[start : start + length]
            if length == 1 and run[0].isdecimal():
                if start == first and _COUNTED.isdisjoint(parts[:start][-1:]) and (without_zeros(run[0]),) in known:
                    return run
            elif run in known:
                return run
    return ()
