"""Remembers the last files decoded, so that going through a cine or volume decodes it once."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from sonocad.errors import ImageError
from sonocad.images.faults import reading
from sonocad.images.formats import visible_entries
from sonocad.in_memory import in_memory

T = TypeVar("T")

# File times advance in ticks, so a file this new could be rewritten without its time changing.
_SETTLED_NS = 20_000_000


def cached_by_file(*, entries: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Cache a function of a path and further hashable arguments while that file or folder is unchanged.

    Its failure is kept too, or a cine that is cut short would be decoded again for each frame.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        kept: OrderedDict[Hashable, T | ImageError] = OrderedDict()

        def attempt(path: Path, *arguments: Any) -> T | ImageError:
            try:
                with reading(path):
                    return function(path, *arguments)
            except ImageError as error:
                return ImageError(str(error))  # without the traceback, which holds the pixels

        def call(path: Path, *arguments: Any) -> T:
            with reading(path):  # which also makes threads take turns
                if in_memory(path):
                    return function(path, *arguments)
                stats = [file.stat() for file in (visible_entries(path) if path.is_dir() else [path])]
                if any(abs(time.time_ns() - t) < _SETTLED_NS for s in stats for t in (s.st_mtime_ns, s.st_ctime_ns)):
                    return function(path, *arguments)
                stamps = ((s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats)
                key = (path, path.absolute(), arguments, *stamps)
                if key not in kept:
                    if len(kept) == entries:  # first, so that two long cines are never in memory together
                        kept.popitem(last=False)
                    kept[key] = attempt(path, *arguments)
                kept.move_to_end(key)
                result = kept[key]
                if isinstance(result, ImageError):
                    raise ImageError(str(result))
                return result

        return call

    return decorate
