"""Working through rows on all cores. It takes processes, since threads take turns at the image loader."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from threadpoolctl import threadpool_limits

from sonocad.errors import Refusal

Starmap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]

ROWS_PER_TASK = 8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def workers(count: int) -> Iterator[Starmap]:
    """Give a `starmap` that keeps its order, and holds only a few results at a time."""
    with threadpool_limits(1):
        if count == 1:
            yield lambda function, items: (function(*item) for item in items)
            return
        pool = ProcessPoolExecutor(min(count, 61), initializer=_start)  # Windows allows no more
        try:
            yield partial(_starmap, pool, 4 * count)
        except BrokenProcessPool:
            raise Refusal("A worker was stopped, most likely for lack of memory. Give fewer --workers.") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _starmap(
    pool: ProcessPoolExecutor, ahead: int, function: Callable[..., Any], items: Iterable[tuple[Any, ...]]
) -> Iterator[Any]:
    waiting: deque[Future[list[Any]]] = deque()
    remaining = iter(items)
    while task := list(islice(remaining, ROWS_PER_TASK)):
        waiting.append(pool.submit(_run, function, task))
        if len(waiting) > ahead:
            yield from waiting.popleft().result()
    while waiting:
        yield from waiting.popleft().result()


def _run(function: Callable[..., Any], task: list[tuple[Any, ...]]) -> list[Any]:
    return [function(*item) for item in task]


def _start() -> None:
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A pool's workers would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
