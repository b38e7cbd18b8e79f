"""`sonocad upgrade`: rewrite a run, or a labels folder with its runs, in today's format."""

import logging
from pathlib import Path

from sonocad.bundle import format_1, locate_bundle
from sonocad.bundle.run_format import FORMAT, RECORD
from sonocad.bundle.vendored import vendored_package
from sonocad.files import atomic
from sonocad.runs.output_folder import OutputFolder
from sonocad.runs.upgrade import is_current, upgrade_run

logger = logging.getLogger(__name__)


def upgrade(folder: Path) -> int:
    if (folder / "app.json").is_file() and (folder / "main.py").is_file():
        _upgrade_labels(folder)
    elif vendored_package(folder):
        logger.info("%s has its own copy of the code, so it needs no upgrade.", folder)
    else:
        _upgrade_run(folder)
    return 0


def _upgrade_labels(folder: Path) -> None:
    source = (folder / "main.py").read_text(encoding="utf-8")
    with atomic(folder / "main.py") as partial:
        partial.write_text(source.replace(*format_1.LABEL_APP), encoding="utf-8")
    logger.info("%s is now a labels folder of format %d.", folder, FORMAT)
    for record in sorted(folder.glob(f"round-*/{RECORD}")):
        _upgrade_run(record.parent)


def _upgrade_run(folder: Path) -> None:
    opened = locate_bundle(folder)
    if is_current(opened):
        logger.info("%s is already in format %d.", folder, FORMAT)
        return
    output = OutputFolder(folder if folder.is_dir() else opened, "run", overwrite=True)
    with output.claim():
        output.recover()
        upgrade_run(output.path)
    if not output.job.is_file():  # The work of an unfinished training stays.
        output.finish()
    logger.info("%s is now in format %d.", folder, FORMAT)
