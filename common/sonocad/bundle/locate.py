"""Finding a bundle by name or path."""

from pathlib import Path

from sonocad.errors import Refusal

UNFINISHED = ".unfinished"
"""The folder in a run that holds its work until it is done."""
COMPLETE = "complete"
"""In that folder: the finished run, for the moment in which its files take their places."""

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the bundles inside the package. In a checkout they stand beside `common`.
SHIPPED = _PACKAGE / "_bundles" if (_PACKAGE / "_bundles").is_dir() else _PACKAGE.parents[1] / "bundles"
READY = _PACKAGE / "ready"
"""Runs that ship with their weights."""


def bundle_names() -> list[str]:
    return [file.parents[1].name for root in (SHIPPED, READY) for file in sorted(root.glob("*/configs/inference.json"))]


def locate_bundle(name: str | Path) -> Path:
    """The folder of a run, of a bundle, or of the shipped bundle or ready model of that name."""
    for folder in Path(name, UNFINISHED, COMPLETE), Path(name), SHIPPED / name, READY / name:
        if (folder / "configs" / "inference.json").is_file():
            return folder.absolute()
    if (Path(name) / UNFINISHED).is_dir():
        raise Refusal(f"The run in {name} has not finished. Give the same training command again to resume it.")
    raise Refusal(
        f"{name} is not a run or a bundle: it has no configs/inference.json. "
        f"Give such a folder, or one of: {', '.join(bundle_names())}."
    )
