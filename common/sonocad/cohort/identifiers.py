"""Comparing the identifiers in a sheet with those in headers and in the names of files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize


def folded(text: str) -> str:
    """The text without differences in letter case, spacing, and the way that the system stores accents."""
    return " ".join(normalize("NFKC", text).casefold().split())


def stem(name: str) -> str:
    """A folded name without its extension. The end of `1.2.840.5`, as archives name their files, is not one."""
    return re.sub(r"(?<=.)(\.seg)?\.[a-z][a-z0-9]{2,4}(\.gz)?$", "", folded(name))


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
