"""Converted backbones on disk. They derive from public weights alone."""

import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = 32


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from disk if it is there and whole. A folder that cannot be written costs only time."""
    path = engine_folder() / hashlib.sha256(repr(key).encode()).hexdigest()[:40]
    with suppress(OSError), path.open("rb") as stream:
        digest, content = stream.read(_DIGEST_BYTES), stream.read()
        if hashlib.sha256(content).digest() == digest:
            return content
    content = make()
    with suppress(OSError):
        write_shared(path, hashlib.sha256(content).digest() + content)
    return content


def engine_folder() -> Path:
    return user_cache_path("sonocad", appauthor=False) / "engines"


def write_shared(path: Path, content: bytes) -> None:
    """Write a file whole, though other threads and processes may be writing the same one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}-{path.name}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
