"""Working through cases on all cores."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8
"""More would mostly wait for Python's lock."""
ITEMS_PER_THREAD = 8
"""joblib never waits for a slow reader of its results, so it gets only this many items at a time."""


def thread_count() -> int:
    """How many threads `each` uses. PyTorch's setting decides or, without PyTorch, the variable that it reads."""
    torch = sys.modules.get("torch")
    if torch and torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        return 1  # A model is on Apple's GPU, which PyTorch cannot use from several threads.
    if torch:
        return min(torch.get_num_threads(), MOST_THREADS)
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min((int(asked) if asked.isdecimal() else 0) or cpu_count(), MOST_THREADS)


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """`map`, in order, with one item on each core. Only a few results wait in memory at a time.

    Each worker has one PyTorch thread, since one scan is too little work to share out within PyTorch.
    """
    threads = min(thread_count(), len(items))
    if threads <= 1:
        yield from map(function, items)
        return
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 1
    workers = set()

    def call(item: Item) -> Result:
        workers.add(threading.current_thread())
        if torch:
            torch.set_num_threads(1)
        return function(item)

    # A caller may stop reading early, as after Ctrl-C.
    warnings.filterwarnings("ignore", r"\d+ tasks ", UserWarning, "joblib")
    step = threads * ITEMS_PER_THREAD
    try:
        with Parallel(threads, backend="threading", return_as="generator") as parallel:
            for start in range(0, len(items), step):
                yield from parallel(delayed(call)(item) for item in items[start : start + step])
    finally:
        # joblib leaves a busy thread running, and Python crashes if it exits while one is inside PyTorch.
        for worker in workers.copy() - {threading.current_thread()}:
            worker.join()
        if torch:
            torch.set_num_threads(torch_threads)
