"""Images and tables that a Python caller has in memory. Each gets a path, so that it goes the way of a file."""

from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

_NUMBERS = count(1)


class InMemory:
    """While this object lives, the readers find `content` under `path`, such as `<array 1>`. Nothing is written.

    The path is relative, so the paths in such a table start from the working directory.
    """

    def __init__(self, kind: str, content: Any) -> None:
        self.content = content
        self.path = Path(f"<{kind} {next(_NUMBERS)}>")
        _BY_PATH[self.path] = self


_BY_PATH: WeakValueDictionary[Path, InMemory] = WeakValueDictionary()


def in_memory(path: Path) -> bool:
    return path in _BY_PATH


def content_of(path: Path) -> Any:
    return _BY_PATH[path].content
