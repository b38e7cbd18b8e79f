"""Finding a bundle by name or path."""

import logging
from pathlib import Path

from sonocad.bundle.vendored import PACKAGE, is_running, vendored_package
from sonocad.errors import Refusal

logger = logging.getLogger(__name__)

UNFINISHED = ".unfinished"
"""The folder in a run that holds its work until it is done."""
COMPLETE = "complete"
"""In that folder: the finished run, for the moment in which its files take their places."""

# The wheel carries the bundles inside the package. In a checkout they stand beside `common`.
SHIPPED = PACKAGE / "_bundles" if (PACKAGE / "_bundles").is_dir() else PACKAGE.parents[1] / "bundles"
READY = PACKAGE / "ready"
"""Runs that ship with their weights."""


def bundle_names() -> list[str]:
    return [file.parents[1].name for root in (SHIPPED, READY) for file in sorted(root.glob("*/configs/inference.json"))]


def locate_bundle(name: str | Path, *, quiet: bool = False) -> Path:
    """The folder of a run, of a bundle, or of the shipped bundle or ready model of that name.

    A pack gets a warning, unless `quiet`.
    """
    for folder in Path(name, UNFINISHED, COMPLETE), Path(name), SHIPPED / name, READY / name:
        if (folder / "configs" / "inference.json").is_file():
            if not quiet:
                _introduce_pack(folder)
            return folder.absolute()
    if Path(name).suffix == ".zip" and Path(name).is_file():
        raise Refusal(f"{name} is a zip file. Unzip it, and give the folder inside.")
    if (Path(name) / UNFINISHED).is_dir():
        raise Refusal(f"The run in {name} has not finished. Give the same training command again to resume it.")
    raise Refusal(
        f"{name} is not a run or a bundle: it has no configs/inference.json. "
        f"Give such a folder, or one of: {', '.join(bundle_names())}."
    )


def _introduce_pack(folder: Path) -> None:
    package = vendored_package(folder)
    if package is None:
        return
    logger.warning("%s is a pack. A bundle's config can run any code, so open only packs that you trust.", folder)
    if not is_running(package):
        logger.warning(
            "It holds another version of sonocad than this one, which opens it, so results may differ from its "
            "maker's. To run its own code, use `python -m monai.bundle run` as its README.md shows."
        )
