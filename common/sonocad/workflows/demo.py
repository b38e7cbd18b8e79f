"""The whole job on simulated scans."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.cohort import simulate_cohort
from sonocad.errors import Refusal
from sonocad.workflows.predict import predict
from sonocad.workflows.train import train

logger = logging.getLogger(__name__)

NEW_PATIENTS = 4


def demo(bundle: Path, folder: Path, *, overlays: Sequence[str], overrides: Mapping[str, Any]) -> int:
    """Simulate a cohort, train on it, and predict scans of new simulated patients."""
    run, scans, predictions = folder / "run", folder / "simulated-scans", folder / "predictions"
    if folder.is_file():
        raise Refusal(f"{folder} is a file. Give a folder for the output.")
    config = Config.load(bundle, "train", overlays=overlays, overrides={**overrides, "output_dir": run})
    train(config)
    unseen = {"patients": NEW_PATIENTS, "seed": config["simulated"].get("seed", 0) + 1}
    table = simulate_cohort(scans, **config["simulated"] | unseen)
    failed = predict(Config.load(run, "inference", overrides={"output_dir": predictions}), [table])
    logger.info("Open %s. To use your own scans, lay them out like %s.", run / "report.html", table)
    return failed
