"""Why a case failed, in words that may be passed around."""

import re
from contextlib import suppress

from sonocad.cohort.case import Case


def public_failure(case: Case, error: str) -> str:
    """Paths and cells often hold a patient's name, so the case's code and row stand in for them."""
    names = {str(mask): "its mask" for mask in case.masks} | dict.fromkeys((str(case.image), case.name), "the image")
    with suppress(OSError):
        names |= {str(file): "one of its slices" for file in case.image.iterdir()}
    known = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True) if name.strip("."))
    if known:
        error = re.sub(rf"(?<!\S)(?:{known})(?![^\s.,:;])", lambda match: names[match[0]], error)
    error = re.sub(r"(?<!\w)(['\"]).*?\1(?!\w)", "'...'", error)
    row = re.search(r", (row \d+)$", case.where)
    return f"{case.code}{f', {row[1]}' if row else ''}: {error}"
