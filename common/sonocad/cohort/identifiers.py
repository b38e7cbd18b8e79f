"""Comparing the identifiers in a sheet with those in headers and in the names of files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
"""A number with commas between its thousands."""


def folded(text: str) -> str:
    """The text without differences in letter case, spacing, and the way that the system stores accents."""
    return " ".join(normalize("NFKC", text).casefold().split())


def stem(name: str) -> str:
    """A folded name without its extension. The end of `1.2.840.5`, as archives name their files, is not one."""
    return re.sub(r"(?<=.)(\.seg)?\.[a-z][a-z0-9]{2,4}(\.gz)?$", "", folded(name))


def without_zeros(identifier: str) -> str:
    """The number that a spreadsheet makes of 007, or shows as 1,001. Other identifiers are only folded."""
    text = folded(identifier)
    if GROUPED.fullmatch(text):
        return text.replace(",", "")
    return text.lstrip("0") or "0" if text.isdecimal() else text


def spellings(identifiers: Iterable[str]) -> dict[str, set[str]]:
    """The identifiers that differ only in their leading zeros, such as {"7": {"7", "007"}}."""
    found = defaultdict(set)
    for identifier in identifiers:
        found[without_zeros(identifier)].add(folded(identifier))
    return found
