"""Writing files whole or not at all."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sonocad.errors import Refusal


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        # Otherwise a power cut could leave the new name on an empty file.
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk. A full disk may show only here."""
    is_folder = path.is_dir()
    # Windows and some network disks cannot do it for a folder, and Windows needs a file open for writing.
    with suppress(*[OSError] * is_folder):
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in *folder.rglob("*"), folder:
        with suppress(FileNotFoundError):  # Another process may be at work in it.
            sync(path)


def write_json(path: Path, content: Any, *, indent: int | None = 2) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise Refusal(f"{path} is not valid JSON ({error}). Restore it, or use another folder.") from error


def file_digest(path: Path) -> str:
    """SHA-256 of a file, or of the files in a folder such as a DICOM series, whatever their names."""
    if path.is_dir():
        parts = sorted(file_digest(file) for file in path.iterdir() if file.is_file())
        return hashlib.sha256("".join(parts).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
