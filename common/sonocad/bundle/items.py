"""A config as plain data, in MONAI's syntax. MONAI's own parser takes seconds to import."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

STAGE_IDS = ("job", "before", "after")
"""The keys of a stage whose values are the ids of other items."""

_SEPARATOR = re.compile("#|::")
_REFERENCE = re.compile(r"[@%](\w+)")


def split_id(id: str) -> list[str]:
    return _SEPARATOR.split(id)


def find_item(content: dict[str, Any], id: str) -> tuple[Any, Any]:
    """The dictionary or list that holds an id such as `train#handlers#0`, and the key or index in it."""
    *path, last = split_id(id)
    holder: Any = content
    for name in path:
        holder = holder[int(name) if isinstance(holder, list) else name]
    if not isinstance(holder, dict | list):
        raise KeyError(id)
    return holder, int(last) if isinstance(holder, list) else last


def merge(content: dict[str, Any], overlay: Mapping[str, Any]) -> None:
    """Lay an overlay on `content`. An id that starts with + extends a dictionary or a list; any other replaces."""
    for id, value in overlay.items():
        holder, key = find_item(content, id.removeprefix("+"))
        if not id.startswith("+") or (isinstance(holder, dict) and key not in holder):
            holder[key] = value
        elif isinstance(holder[key], dict) and isinstance(value, dict):
            holder[key].update(value)
        elif isinstance(holder[key], list) and isinstance(value, list):
            holder[key].extend(value)
        else:
            raise ValueError(f"{id} must add a dictionary to a dictionary, or a list to a list")


def references(value: Any, key: str = "") -> Iterator[str]:
    """The top-level ids that an item refers to."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from references(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from references(item)
    elif isinstance(value, str) and value.startswith(("$", "@", "%")):
        yield from _REFERENCE.findall(value)
    elif isinstance(value, str) and key in STAGE_IDS:
        yield split_id(value)[0]


def as_typed(value: Any) -> Any:
    """Undo MONAI's parser, which rewrites each # as ::, even in the user's text."""
    if isinstance(value, dict):
        return {key: as_typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_typed, value))
    return value.replace("::", "#") if isinstance(value, str) else value
