"""Which of a model's settings may be passed on, in a pack or beside an ONNX export."""

from collections.abc import Mapping
from typing import Any

from sonocad.bundle.settings import SET_BY_MONAI_TOOLS, TEXT_SETTINGS
from sonocad.runs.record import OF_THE_MACHINE

_OF_THE_RUNNER = {"datalist", "train_datalist", "validate_datalist", "cache_dir"}
PRIVATE_SETTINGS = (TEXT_SETTINGS - {"structures"}) | OF_THE_MACHINE | _OF_THE_RUNNER
"""These quote the user's table, or describe the machine. The structures are the model's own, as its classes are."""


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in settings.items()
        if key not in PRIVATE_SETTINGS and not SET_BY_MONAI_TOOLS.fullmatch(key)
    }
