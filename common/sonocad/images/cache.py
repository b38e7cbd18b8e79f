"""Remembers the last files decoded, so that going through a cine or volume decodes it once."""

import time
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from sonocad.images.formats import visible_entries

T = TypeVar("T")

# File times advance in ticks, so a file this new could be rewritten without its time changing.
_SETTLED_NS = 20_000_000


def cached_by_file(*, entries: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Cache a function of a path and further hashable arguments while that file or folder is unchanged."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @lru_cache(maxsize=entries)
        def remembered(stamp: Hashable, path: Path, *arguments: Any) -> T:
            return function(path, *arguments)

        def call(path: Path, *arguments: Any) -> T:
            stats = [file.stat() for file in (visible_entries(path) if path.is_dir() else [path])]
            if any(abs(time.time_ns() - t) < _SETTLED_NS for s in stats for t in (s.st_mtime_ns, s.st_ctime_ns)):
                return function(path, *arguments)
            stamp = path.resolve(), *((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats)
            return remembered(stamp, path, *arguments)

        return call

    return decorate
