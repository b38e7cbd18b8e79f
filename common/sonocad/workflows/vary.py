"""An ablation: one run for each combination of some settings, and their comparison."""

import json
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.errors import Refusal
from sonocad.workflows.compare import compare
from sonocad.workflows.plan import make_plan
from sonocad.workflows.record import data_fingerprint, read_record, user_settings
from sonocad.workflows.train import train

logger = logging.getLogger(__name__)

MOST_RUNS = 16


def vary(load: Callable[[dict[str, Any]], Config], values: Mapping[str, Sequence[Any]], folder: Path) -> int:
    """`load` gives the training config with some more overrides. The same call resumes, and keeps finished runs."""
    combinations = [dict(zip(values, chosen, strict=True)) for chosen in product(*values.values())]
    names = [re.sub(r"[^\w.=,+-]+", "_", ",".join(f"{k}={v}" for k, v in one.items())) for one in combinations]
    if not 2 <= len(set(names)) == len(names) <= MOST_RUNS:
        raise Refusal(f"--vary must give 2 to {MOST_RUNS} different combinations, such as augment=true,false.")
    configs = {name: load(one | {"output_dir": folder / name}) for name, one in zip(names, combinations, strict=True)}
    if problems := [problem for config in configs.values() for problem in config.problems]:
        raise Refusal(dict.fromkeys(problems))
    for name, config in configs.items():
        logger.info("Run %s", name)
        if config["overwrite"] or not _finished(config, folder / name):
            train(config)
    return compare([folder / name for name in names], folder / "comparison", overwrite=True)


def _finished(config: Config, run: Path) -> bool:
    record = read_record(run)
    if record.get("settings") != json.loads(json.dumps(user_settings(config))):
        return False
    return record["data_fingerprint"] == data_fingerprint(
        make_plan(config, Path(config["dataset_dir"]), []).cohort.cases
    )
