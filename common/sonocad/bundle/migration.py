"""How the files of format 1 become those of format 2.

`format_1.py` lists the changes to the shared packages, and `studies/NAME/migration.py` those to one study. Neither
imports PyTorch at its top, since settings are checked before it loads.

Each step must leave a file that is already in format 2 as it is. That is what lets `sonocad upgrade` replace the
files one by one, and be interrupted at any moment. So an old name is never given a new meaning.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sonocad.bundle.items import STAGE_IDS
from sonocad.bundle.settings import TEXT_SETTINGS

Content = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Migration:
    """Tables of old and new names, and functions for what a table cannot say. The tables are applied first."""

    targets: Mapping[str, str] = field(default_factory=dict)
    """Values of `_target_`."""
    arguments: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    """By new target, its arguments. None removes one."""
    items: Mapping[str, str] = field(default_factory=dict)
    """Top-level ids and settings. References to them follow."""
    expressions: Mapping[str, str] = field(default_factory=dict)
    """Text inside `$` expressions, such as an attribute of the network."""
    tensors: Mapping[str, str] = field(default_factory=dict)
    """Names between the dots of the state dict's keys. The network's `sizes` follow."""
    added: Mapping[str, Content] = field(default_factory=dict)
    """For "train", "inference" and "evaluate", new items with the values that keep an old run's behaviour."""
    files: Mapping[str, Callable[[Content], Content]] = field(default_factory=dict)
    """By the stem of a JSON file: a config, an overlay, "metadata", "model", "run", "metrics" or "scores"."""
    state: Callable[[Content, Any], Content] | None = None
    """Takes the state dict and the new network that it has to fit."""

    def rename(self, config: Mapping[str, Any]) -> Content:
        """Apply the tables to a config, an overlay or some settings. The user's own text stays as it is."""
        config = {self._id(id): value for id, value in config.items()}
        return {id: value if id in TEXT_SETTINGS else self._value(value, id) for id, value in config.items()}

    def file(self, content: Content, stem: str) -> Content:
        """Apply all but the tables to the content of a stored file."""
        content = content | {id: value for id, value in self.added.get(stem, {}).items() if id not in content}
        return self.files[stem](content) if stem in self.files else content

    def weights(self, state: Content, network: Any) -> Content:
        state = self._tensors(state)
        return self.state(state, network) if self.state else state

    def _id(self, id: str) -> str:
        return re.sub(r"\w+", lambda name: self.items.get(name[0], name[0]), id, count=1)

    def _tensors(self, by_name: Content) -> Content:
        for old, new in self.tensors.items():
            by_name = {f".{name}.".replace(f".{old}.", f".{new}.")[1:-1]: value for name, value in by_name.items()}
        return by_name

    def _value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return list(map(self._value, value))
        if isinstance(value, dict):
            value = {name: self._value(item, name) for name, item in value.items()}
            names = self.arguments.get(str(value.get("_target_")), {})
            value = {names.get(name, name): item for name, item in value.items() if names.get(name, name) is not None}
            return self._tensors(value) if key == "sizes" else value
        if not isinstance(value, str):
            return value
        if value.startswith(("$", "@", "%")):
            for old, new in self.expressions.items():
                value = value.replace(old, new)
            return re.sub(r"(?<=[@%])\w+", lambda name: self._id(name[0]), value)
        if key.endswith("_target_"):
            return self.targets.get(value, value)
        return self._id(value) if key in STAGE_IDS else value
