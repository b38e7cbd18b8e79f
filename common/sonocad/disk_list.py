"""A list that lives on disk, for what grows with the cohort."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Generic, SupportsIndex, TypeVar

Item = TypeVar("Item")


class DiskList(Generic[Item]):
    """Keeps `items` in a nameless file in `folder`, which no other process can open and which goes with this one.

    A memory map would count as the process's memory, and would crash it on a full disk.
    """

    def __init__(self, items: Iterable[Item], folder: Path | None) -> None:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = []
        for item in items:
            self._starts.append(self._file.tell())
            pickle.dump(item, self._file, protocol=5)
        self._file.flush()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: SupportsIndex) -> Item:
        with self._lock:
            self._file.seek(self._starts[index])
            return pickle.load(self._file)

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))
