"""The name, version, credits and terms that a user gives a pack."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CREDITS = ("authors", "licence", "data_source", "data_terms")

_MOST_CHARACTERS, _MOST_LICENCE_BYTES = 5000, 200_000


@dataclass(frozen=True, kw_only=True)
class About:
    name: str | None = None
    """Of the pack's folder. The default is the bundle's or the ready model's."""
    version: str = "0.1.0"
    task: str | None = None
    authors: str | None = None
    licence: Path | None = None
    """A text file with the licence of the weights."""
    data_source: str | None = None
    data_terms: str | None = None
    url: str | None = None
    """Where the zoo can download weights that are too large for it."""

    def problems(self) -> Iterator[str]:
        if self.name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name):
            yield f"--name {self.name!r} cannot name a pack. Use up to 64 letters, digits, _ and -: thyroid_us_nodule."
        if not re.fullmatch(r"[0-9]{1,6}\.[0-9]{1,6}\.[0-9]{1,6}", self.version):
            yield f"--version {self.version!r} needs three numbers, such as 1.0.0."
        if self.url is not None and not re.fullmatch(r"https://\S+", self.url):
            yield f"--url {self.url!r} needs to be a public https:// link to model.pt."
        if self.licence and not (self.licence.is_file() and 0 < self.licence.stat().st_size <= _MOST_LICENCE_BYTES):
            yield f"--licence {self.licence} needs to be a file that holds the licence's text, of at most 200 kB."
        for field, value in vars(self).items():
            if isinstance(value, str) and len(value) > _MOST_CHARACTERS:
                yield f"{option(field)} has {len(value)} characters. Keep it to {_MOST_CHARACTERS}."


def option(field: str) -> str:
    return f"--{field.replace('_', '-')}"
