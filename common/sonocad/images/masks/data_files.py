"""Keeping a header file, which may come from anyone, from reading unrelated files as its pixels."""

import os
import re
from pathlib import Path

from sonocad.images.faults import Unusable

_MAX_HEADER = 1_000_000


def require_own_data(path: Path, *, metaimage: bool) -> None:
    """Refuse an NRRD or MetaImage header that names any data file but its namesake in the same folder."""
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER)
    if metaimage:
        names = re.findall(rb"(?m)^[ \t]*ElementDataFile\s*[=:] *([^\r\n]*)", start)
        is_whole = bool(names) or len(start) < _MAX_HEADER
    else:
        fields = re.split(rb"\n\r?\n", start, maxsplit=1)[0]
        names = re.findall(rb"(?i)[\r\n]data ?file: *([^\r\n]*)", fields)
        is_whole = len(fields) < _MAX_HEADER
    if not is_whole:
        raise Unusable(f"has a header that does not end within {_MAX_HEADER:,} bytes; save it again")
    for name in (os.fsdecode(name).strip() for name in names):
        is_inside = metaimage and name in ("LOCAL", "Local", "local")
        if not is_inside and not re.fullmatch(r"(\./)?" + re.escape(path.stem) + r"(\.\w+){1,2}", name):
            raise Unusable(f"keeps its pixels in a file that is not {path.stem}.raw beside it; save it as one file")
