"""Labels that are probably one class, written in two ways."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import combinations

_MOST_CLASSES = 200  # more are free text, and not classes
_OPPOSED = re.compile(r"a|ab|an|un|in|ir|non|not|no|pre|post|hypo|hyper|iso|micro|macro|intra|extra|inter|")


def misspellings(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Pairs of a rarer label and the commoner one that it resembles."""
    common_first = sorted(counts, key=lambda label: -counts[label])[:_MOST_CLASSES]
    for usual, rare in combinations(common_first, 2):
        if _alike(usual.casefold(), rare.casefold(), lopsided=counts[usual] >= 3 * counts[rare]):
            yield rare, usual


def _alike(first: str, second: str, *, lopsided: bool) -> bool:
    # A sign or a decimal point is part of the name: ER+ and ER-, 1.5 and 15.
    words = [
        re.findall(r"[^\W\d_]+|(?<!\w)-?\d[\d.]*\d|(?<!\w)-\d|\d|[+<>]|-(?!\w)", label) for label in (first, second)
    ]
    if "".join(words[0]) == "".join(words[1]):
        return True
    differing = [pair for pair in zip(*words, strict=False) if pair[0] != pair[1]]
    if len(words[0]) != len(words[1]) or len(differing) != 1:
        return False
    one, other = differing[0]
    # Short words are grades and types, and a prefix makes an opposite: II and III, typical and atypical.
    if min(len(one), len(other)) < 4 or not (one + other).isalpha():
        return False
    if any(
        one[-stem:] == other[-stem:] and all(_OPPOSED.fullmatch(word[:-stem]) for word in (one, other))
        for stem in range(4, len(one) + 1)
    ):
        return False
    return SequenceMatcher(None, one, other).ratio() >= (0.8 if lopsided else 0.83)
