"""Which of a model's settings may be passed on, in a pack or beside an ONNX export."""

from collections.abc import Mapping
from typing import Any

from sonocad.bundle.settings import SET_BY_MONAI_TOOLS, TEXT_SETTINGS
from sonocad.runs.record import OF_THE_MACHINE

PRIVATE_SETTINGS = TEXT_SETTINGS | OF_THE_MACHINE | {"datalist", "train_datalist", "validate_datalist", "cache_dir"}
"""These quote the user's table, or describe the machine."""


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For a record, not for a config. The structures stay, since they are the model's own, as its classes are."""
    return {
        key: value
        for key, value in settings.items()
        if key not in PRIVATE_SETTINGS - {"structures"} and not SET_BY_MONAI_TOOLS.fullmatch(key)
    }
