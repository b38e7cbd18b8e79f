"""The whole job on simulated scans."""

import logging
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.cohort import simulate_cohort
from sonocad.errors import Refusal
from sonocad.files import atomic_entries
from sonocad.workflows.predict import predict
from sonocad.workflows.train import train

logger = logging.getLogger(__name__)

NEW_PATIENTS = 4


def demo(bundle: Path, folder: Path, *, overlays: Sequence[str], overrides: Mapping[str, Any]) -> int:
    """Simulate a cohort, train on it, and predict scans of new simulated patients."""
    run, predictions = folder / "run", folder / "predictions"
    if folder.is_file():
        raise Refusal(f"{folder} is a file. Give a folder for the output.")
    config = Config.load(bundle, "train", overlays=overlays, overrides={**overrides, "output_dir": run})
    train(config)
    unseen = {"patients": NEW_PATIENTS, "seed": config["simulated"].get("seed", 0) + 1}
    scans = _unused_folder(folder)
    with atomic_entries(folder) as new:
        table = scans / simulate_cohort(new / scans.name, **config["simulated"] | unseen).name
    failed = predict(Config.load(run, "inference", overrides={"output_dir": predictions}), [table])
    logger.info("Open %s. To use your own scans, write a table like %s.", run / "report.html", table)
    return failed


def _unused_folder(parent: Path) -> Path:
    """Give a new folder for the scans, since the user may have filled in the table of an earlier demo."""
    names = ("simulated-scans" if number == 1 else f"simulated-scans-{number}" for number in count(1))
    return next(parent / name for name in names if not (parent / name).exists())
