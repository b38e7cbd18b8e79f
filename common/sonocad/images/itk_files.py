"""File names that SimpleITK can open. On Windows it fails on any path outside ASCII, the temporary folder's included.

Such files go through a scratch folder on every system, so that there is one behaviour to test.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sonocad.errors import Refusal
from sonocad.images.faults import Unusable

_DATA_FILE = re.compile(rb"(?im)^(data ?file: *|ElementDataFile *= *)(.+?)\s*$")


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A private temporary folder with an ASCII path: in the user's temporary folder, or else in the system's."""
    system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "Temp") if os.name == "nt" else Path("/tmp")
    for parent in (tempfile.gettempdir(), str(system), os.environ.get("PROGRAMDATA")):
        if parent and parent.isascii():
            with suppress(OSError):
                return tempfile.TemporaryDirectory(dir=parent)
    raise Refusal("SimpleITK needs a temporary folder with an ASCII path. Set TMPDIR to one, such as C:\\Temp.")


@contextmanager
def readable(path: Path) -> Iterator[str]:
    """A name under which SimpleITK can read the file while the block lasts."""
    if str(path.absolute()).isascii():
        yield str(path)
        return
    with scratch_folder() as folder:
        copy = Path(folder, _plain_name(path))
        if path.suffix.lower() in (".nhdr", ".mhd"):
            _copy_with_data_file(path, copy)
        else:
            _link_or_copy(path, copy)
        yield str(copy)


@contextmanager
def writable(path: Path) -> Iterator[str]:
    """A name under which SimpleITK can write one file, which is at `path` after the block."""
    if str(path.absolute()).isascii():
        yield str(path)
        return
    with scratch_folder() as folder:
        written = Path(folder, _plain_name(path))
        yield str(written)
        shutil.copyfile(written, path)


def _plain_name(path: Path) -> str:
    """With the extensions, by which SimpleITK chooses a format."""
    return "image" + "".join(suffix for suffix in path.suffixes[-2:] if suffix.isascii())


def _copy_with_data_file(header: Path, copy: Path) -> None:
    text = header.read_bytes()
    named = _DATA_FILE.search(text)
    if named and named[2].upper() != b"LOCAL":
        data = header.parent / os.fsdecode(named[2])
        if not data.is_file():
            raise Unusable("names no single data file that exists; save it as one .nrrd or .mha file")
        _link_or_copy(data, copy.with_name("voxels"))
        text = text[: named.start(2)] + b"voxels" + text[named.end(2) :]
    copy.write_bytes(text)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.symlink_to(source.absolute())  # a hard link would change the file's time, which the cache watches
    except OSError:  # Windows lets few users make links
        shutil.copyfile(source, target)
