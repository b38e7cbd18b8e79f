"""Working through cases on all cores."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
"""More would mostly wait for Python's lock."""


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """`map`, in order, with one case on each core. One scan is too little work to share out within PyTorch."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(min(threads, MOST_THREADS), initializer=torch.set_num_threads, initargs=(1,))
    # Only a few results wait at a time, so memory does not grow with the cohort.
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * MOST_THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
