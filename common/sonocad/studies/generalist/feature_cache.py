"""Backbone features on disk, named by their content, and shared between folds and runs."""

import hashlib
import io
import os
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from sonocad.files import sync

MOST_BYTES = 20e9
"""Before a run starts, the least recently used features are deleted down to this."""

_SUFFIX = ".features.npy"
# NumPy reads a file's header with `ast`, which in Python 3.11 fails now and then if two threads are in it.
_PARSING = threading.Lock()


class FeatureCache:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or default_folder()

    def read(self, key: object) -> np.ndarray | None:
        try:
            content = (path := self._path(key)).read_bytes()
            with _PARSING:
                features = np.load(io.BytesIO(content))
            os.utime(path)
        except (OSError, ValueError, EOFError):  # not there, or damaged
            return None
        return features

    def write(self, key: object, features: np.ndarray) -> None:
        # Features come from patients' scans, so other accounts may not read them.
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(self.folder)
        # Other threads and runs may be writing the same features, and the user may be emptying the folder.
        partial = self.folder / f"{uuid.uuid4().hex}{_SUFFIX}"
        # Through memory, since NumPy would report a full disk without saying so.
        np.save(stream := io.BytesIO(), features)
        try:
            with suppress(FileNotFoundError):
                partial.write_bytes(stream.getbuffer())
                sync(partial)  # After a power cut, a file of the right length could hold zeros.
                partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return self.folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:40]}{_SUFFIX}"


def default_folder() -> Path:
    return user_cache_path("sonocad", appauthor=False) / "features"


@cache
def _prune(folder: Path) -> None:
    with suppress(FileNotFoundError):  # Another run is pruning too.
        files = sorted(((file.stat(), file) for file in folder.glob(f"*{_SUFFIX}")), key=lambda pair: -pair[0].st_mtime)
        for total, (_, file) in zip(np.cumsum([stat.st_size for stat, _ in files]), files, strict=True):
            if total > MOST_BYTES:
                file.unlink()
