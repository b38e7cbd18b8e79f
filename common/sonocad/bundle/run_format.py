"""The version of a stored run's layout.

The configs and the model each have their own, because a model that was trained inside a bundle's folder stays as it
is when that bundle is updated.
"""

from pathlib import Path

from sonocad.errors import Refusal
from sonocad.files import read_json

RECORD = Path("run.json")
METADATA = Path("configs/metadata.json")
FORMAT = 2
"""Raise it, with a migration, when stored runs would no longer open. `tests/stored` keeps runs of each."""


def configs_format(folder: Path) -> int:
    """The format of the files in `configs/`. Format 1 did not state it."""
    metadata = read_json(folder / METADATA) if (folder / METADATA).is_file() else {}
    return _known(folder, metadata.get("sonocad", {}).get("format", 1))


def model_format(folder: Path) -> int:
    """The format of the weights and of all else that training wrote."""
    if not (folder / RECORD).is_file():
        return configs_format(folder)
    record = read_json(folder / RECORD)
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise Refusal(f"{folder / RECORD} gives no format version. Restore it.")
    return _known(folder, record["format"])


def _known(folder: Path, found: int) -> int:
    if found > FORMAT:
        raise Refusal(f"{folder} has run format {found}, and this sonocad reads up to {FORMAT}. Upgrade sonocad.")
    return found
