"""The copy of this package inside a pack.

Its name ends in a digest of its source. So it can share a process with the installed package and with other packs'
copies, and Python never takes one for another.
"""

import hashlib
import re
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]
"""The running package, which may itself be a pack's copy."""

_LEFT_BEHIND = {"__main__.py", "_bundles", "cli", "monai_label", "onnx", "packs", "ready"}
_DIGEST = "_[0-9a-f]{12}"
_NAME = f"sonocad(?:{_DIGEST})?"
_MENTION = re.compile(rf"(?<![\w./]){_NAME}(?=\.[A-Za-z_]| import )|(?<=qualname=){_NAME}$", re.MULTILINE)


def vendored_name() -> str:
    """The name that a copy of the running code gets."""
    return f"sonocad_{hashlib.sha256(repr(sources('sonocad')).encode()).hexdigest()[:12]}"


def vendored_package(bundle: Path) -> Path | None:
    """The folder of a pack's code. None for a bundle that is no pack."""
    found = (file.parent for file in sorted(bundle.glob("sonocad_*/__init__.py")))
    return next((folder for folder in found if re.fullmatch(f"sonocad{_DIGEST}", folder.name)), None)


def sources(name: str, package: Path = PACKAGE) -> dict[str, str]:
    """By relative path, the files that a bundle's configs need of `package`, as they read under another name."""
    kinds = "py", "jinja", "js", "json"
    files = sorted(file.relative_to(package) for kind in kinds for file in package.rglob(f"*.{kind}"))
    return {
        file.as_posix(): rename((package / file).read_text(encoding="utf-8"), name)
        for file in files
        if _LEFT_BEHIND.isdisjoint(file.parts) and not file.name.startswith(".")  # such as macOS's ._ files
    }


def is_running(package: Path) -> bool:
    """Whether a pack's copy is the same code as that which runs now."""
    return package.resolve() == PACKAGE or sources("sonocad", package) == sources("sonocad")


def rename(text: str, name: str = PACKAGE.name) -> str:
    """Source or logging.conf, with each import and dotted name leading to the package `name`."""
    return _MENTION.sub(name, text)


def retarget(config: Any, name: str = PACKAGE.name, key: str = "") -> Any:
    """A config whose objects come from the package `name`. Plain text in it stays as it is."""
    if isinstance(config, dict):
        return {key: retarget(value, name, key) for key, value in config.items()}
    if isinstance(config, list):
        return [retarget(value, name) for value in config]
    return rename(config, name) if isinstance(config, str) and (key == "_target_" or config[:1] == "$") else config
