"""Reading the files of a bundle or run. Whichever format they have on the disk, they arrive in today's."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from sonocad.bundle import format_1
from sonocad.bundle.migration import Content, Migration
from sonocad.bundle.run_format import FORMAT, METADATA, RECORD, configs_format, model_format
from sonocad.bundle.vendored import PACKAGE, retarget
from sonocad.errors import Refusal
from sonocad.files import read_json

MODEL_SETTINGS = Path("models/model.json")
"""Where a model trained inside its bundle's own folder keeps its settings, since `configs/` is left alone."""


def read_stored(folder: Path, name: str | Path) -> Content:
    """A config or JSON file of a bundle, such as `configs/train.json` or `run.json`."""
    name = Path(name)
    in_configs = name.parent == METADATA.parent
    is_config = name == MODEL_SETTINGS or (in_configs and name != METADATA)
    is_old = (configs_format if in_configs else model_format)(folder) < FORMAT
    # A pack's configs name its own copy of this package, whose classes would be strangers to the running one.
    content = retarget(read_config(folder / name)) if is_config else read_json(folder / name)
    if not is_old:
        return content
    for migration in migrations(folder):
        if is_config:
            content = migration.rename(content)
        elif name == METADATA:
            own = content.get("sonocad", {})
            content["sonocad"] = own | {"format": FORMAT, "settings": migration.rename(own.get("settings", {}))}
        elif name == RECORD:
            content |= {"format": FORMAT, "settings": migration.rename(content.get("settings", {}))}
        content = deepcopy(migration.file(content, name.stem))
    return content


def read_config(path: Path) -> Content:
    """A JSON or YAML file as it is. MONAI would read it in the system's code page, and refuse a byte-order mark."""
    import yaml

    try:
        content = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise Refusal(f"{path} cannot be read as a config: {error}") from error
    if not isinstance(content, dict):
        raise Refusal(f'{path} is not a config. It must hold names with their values, such as {{"epochs": 60}}.')
    return content


def trained_settings(root: Path) -> Content:
    """The settings of a model that was trained inside its bundle's folder. Any other has them in its configs."""
    return read_stored(root, MODEL_SETTINGS) if (root / MODEL_SETTINGS).is_file() else {}


def with_new_names(folder: Path, overlay: Content) -> Content:
    """The user's own overlay or settings for this bundle. Nothing says which format they were written for."""
    for migration in migrations(folder):
        overlay = replace(migration, targets=_of_this_package(migration.targets)).rename(overlay)
    return overlay


def migrated_weights(folder: Path, state: Content, network: Any) -> Content:
    if model_format(folder) < FORMAT:
        for migration in migrations(folder):
            state = migration.weights(state, network)
    return state


def migrations(folder: Path) -> list[Migration]:
    """The steps for a bundle: every study's targets, the shared changes, and those of its own network's study."""
    studies = {
        file.parent.name: import_module(f"{PACKAGE.name}.studies.{file.parent.name}.migration").MIGRATION
        for file in sorted(PACKAGE.glob("studies/*/migration.py"))
    }
    targets = {old: new for study in studies.values() for old, new in _of_this_package(study.targets).items()}
    inference = folder / "configs" / "inference.json"
    network = retarget(read_config(inference)).get("network_def", {}).get("_target_", "") if inference.is_file() else ""
    own = [study for name, study in studies.items() if f".studies.{name}." in targets.get(network, network)]
    return [Migration(targets=targets), format_1.MIGRATION, *own]


def _of_this_package(targets: Mapping[str, str]) -> dict[str, str]:
    """A study may replace one of MONAI's classes in its stored configs. Anywhere else, that name is still valid."""
    return {old: new for old, new in targets.items() if old.startswith(f"{PACKAGE.name}.")}
