"""Carrying a stored config forward to today's module paths."""

from pathlib import Path
from typing import Any

from sonocad.files import read_json

_PACKAGE = __name__.partition(".")[0]
_MOVED = {
    f"{_PACKAGE}.{old}": f"{_PACKAGE}.{new}" for old, new in read_json(Path(__file__).parent / "format_1.json").items()
}


def migrate(config: Any) -> Any:
    if isinstance(config, dict):
        return {key: _MOVED.get(item, item) if key == "_target_" else migrate(item) for key, item in config.items()}
    return list(map(migrate, config)) if isinstance(config, list) else config
