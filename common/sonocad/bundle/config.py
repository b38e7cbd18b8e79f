"""A bundle's config with the user's changes, and the objects that it defines."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import yaml
from monai.bundle import ComponentLocator, ConfigParser
from monai.bundle.utils import merge_kv

from sonocad.bundle.migration import migrate
from sonocad.bundle.run_format import require_known_format
from sonocad.bundle.settings import IMPLIED_SETTINGS, TEXT_SETTINGS, check_settings, coerce, unknown_setting
from sonocad.bundle.vendored import retarget, vendored_package
from sonocad.cohort import DataOptions
from sonocad.cohort.case import Region
from sonocad.errors import Refusal, SonocadError, root_cause
from sonocad.files import read_json

MODEL_SETTINGS = Path("models/model.json")
"""Where a model trained inside its bundle's own folder keeps its settings, since `configs/` is left alone."""

_NOT_OF_THE_MODEL = {
    *("_meta_", "bundle_root", "device", "overwrite", "initialize", "run"),
    *("network", "datalist", "dataset", "handlers", "evaluator"),
    *TEXT_SETTINGS,
}


class Components:
    """The objects of one config. Each is built on first use, and once."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        self._parser = ConfigParser(dict(content))
        self._parser.locator = _locator()

    def __getitem__(self, id: str) -> Any:
        try:
            return self._parser.get_parsed_content(id)
        except RuntimeError as error:
            if isinstance(cause := root_cause(error), SonocadError):
                raise cause from None
            raise


@cache
def _locator() -> ComponentLocator:
    # Each new locator would search all of MONAI again.
    return ComponentLocator()


@dataclass(frozen=True)
class Config:
    """One of a bundle's workflows ("train", "inference" or "evaluate"), as plain data."""

    folder: Path
    content: dict[str, Any]
    problems: tuple[str, ...] = ()
    """What is wrong with the user's changes. Callers add the data's problems and refuse them all at once."""

    @classmethod
    def load(
        cls,
        folder: Path,
        workflow: str,
        *,
        overlays: Sequence[str | Path] = (),
        overrides: Mapping[str, Any] | None = None,
        presets: Mapping[str, Any] | None = None,
    ) -> Self:
        """Read the workflow's file, then the overlays (names in `configs/`, or paths), then the overrides.

        `presets` are a command's own defaults, for what neither overlays nor overrides change.
        """
        overrides = dict(overrides or {})
        require_known_format(root := Path(overrides.get("bundle_root") or folder))
        files = [_config_file(folder, name) for name in (*_LAYERS[workflow], *overlays)]
        defaults = IMPLIED_SETTINGS[workflow] | _merged(files[: len(_LAYERS[workflow])])
        try:
            content = IMPLIED_SETTINGS[workflow] | _merged(files)
        except (ValueError, KeyError, IndexError, AttributeError, TypeError, yaml.YAMLError) as error:
            raise Refusal(f"An overlay among {', '.join(map(str, overlays))} cannot be applied: {error}") from error
        if workflow != "train":
            content |= trained_settings(root)
        content |= {key: value for key, value in (presets or {}).items() if content[key] == defaults[key]}
        # A pack's configs name its own copy of this package, whose classes would be strangers to the running one.
        defaults, content = migrate(retarget(defaults)), migrate(retarget(content))
        parser, before = ConfigParser(content), deepcopy(content)
        problems = []
        for key, value in overrides.items():
            try:
                parser[key] = coerce(key, value, parser.get(key))
            except (KeyError, IndexError, ValueError, TypeError):
                problems.append(unknown_setting(key, defaults))
        config = cls(folder, parser.get())
        bad = list(check_settings(config.content, defaults, config.extension.get("settings", {})))
        if workflow != "train":
            fixed = {"network_def", *re.findall(r"@(\w+)", repr(before["network_def"]))} - {"bundle_root"}
            changed = sorted(key for key in fixed if config[key] != before[key])
            bad += [(key, f"{key!r} belongs to the trained model. To change it, train again.") for key in changed]
        # Bad values give way to the defaults, so that the data can still be checked in the same go.
        config = config.updated({key: defaults[key] for key, _ in bad if key in defaults})
        return replace(config, problems=(*problems, *(problem for _, problem in bad)))

    def __getitem__(self, key: str) -> Any:
        return self.content[key]

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, content=self.content | dict(changes))

    @property
    def root(self) -> Path:
        """The folder with `models/`: the bundle's own, unless a host has set `bundle_root`."""
        given = self.content["bundle_root"]
        return Path(given).absolute() if isinstance(given, str) else self.folder

    def results_folder(self, name: str) -> Path:
        """`output_dir`, or by default `name` in the bundle. A pack is passed on, so nothing private goes into it."""
        beside = Path(f"{self.root.resolve()}-results")
        return Path(self["output_dir"] or (beside if vendored_package(self.root) else self.root / "eval") / name)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return read_json(self.folder / "configs" / "metadata.json")

    @property
    def extension(self) -> dict[str, Any]:
        """What the metadata says beyond the zoo's schema."""
        return self.metadata.get("sonocad", {})

    @property
    def region(self) -> Region:
        """As the metadata declares it, unless an overlay brings a model that takes another."""
        return self.content.get("region") or self.extension.get("region", "none")

    def data_options(self) -> DataOptions:
        """The settings that say how to read a table."""
        return DataOptions.from_settings(self.content | {"whole_volumes": self.extension.get("volumes", False)})

    def model_settings(self, sizes: Mapping[str, Any]) -> dict[str, Any]:
        """Of a training config, all that the inference config shares, so that both describe one model."""
        inference = read_json(_config_file(self.folder, "inference"))
        shared = {key: self.content[key] for key in inference if key in self.content and key not in _NOT_OF_THE_MODEL}
        # An overlay may have added items that the shared ones refer to.
        added = self.content.keys() - read_json(_config_file(self.folder, "train")).keys() - _NOT_OF_THE_MODEL
        shared |= {key: self.content[key] for key in added if f"@{key}" in repr(shared)}
        return shared | {"network_def": self.content["network_def"] | {"sizes": dict(sizes)}}

    def build(self, **given: Any) -> Components:
        """The config's objects, with some items `given`. Pass a sequence that holds users' text as a tuple."""
        # MONAI would run or rewrite text that starts with $, @ or % or holds a #, so it never sees the user's.
        content = {key: None if key in TEXT_SETTINGS else deepcopy(value) for key, value in self.content.items()}
        paths = {
            key: Path(path) for key in ("dataset_dir", "output_dir", "feature_cache") if (path := self.content.get(key))
        }
        return Components(content | paths | {"bundle_root": self.root} | given)


_LAYERS = {"train": ("train",), "inference": ("inference",), "evaluate": ("inference", "evaluate")}


def trained_settings(root: Path) -> dict[str, Any]:
    return read_json(root / MODEL_SETTINGS) if (root / MODEL_SETTINGS).is_file() else {}


def _merged(files: Sequence[Path]) -> dict[str, Any]:
    """As MONAI merges them. It would read them in the system's code page, and refuse a byte-order mark."""
    parser = ConfigParser({})
    for file in files:
        for key, value in (json.loads if file.suffix.lower() == ".json" else yaml.safe_load)(file.read_bytes()).items():
            merge_kv(parser, key, value)
    return parser.get()


def _config_file(folder: Path, name: str | Path) -> Path:
    configs = folder / "configs"
    for path in configs / f"{name}.json", Path(name), configs / name:
        if path.is_file():
            return path
    known = ", ".join(sorted(path.stem for path in configs.glob("*.json") if path.stem != "metadata"))
    raise Refusal(f"There is no config {str(name)!r}. Give a path, or one of those in {configs}: {known}.")
