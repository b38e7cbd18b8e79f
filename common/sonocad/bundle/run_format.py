"""The version of a stored run's layout."""

from pathlib import Path

from sonocad.errors import Refusal
from sonocad.files import read_json

RECORD = Path("run.json")
FORMAT = 1
"""Raise it, with a migration, when stored runs would no longer open. `tests/stored` keeps runs of each."""


def require_known_format(folder: Path) -> None:
    """Before anything else of a run is read, since a later version's configs may name what this one lacks."""
    if not (folder / RECORD).is_file():
        return
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or not isinstance(found := record.get("format"), int):
        raise Refusal(f"{folder / RECORD} gives no format version. Restore it.")
    if found > FORMAT:
        raise Refusal(f"{folder} has run format {found}, and this sonocad reads up to {FORMAT}. Upgrade sonocad.")
