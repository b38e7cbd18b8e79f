"""What has changed in the shared packages since format 1. Each study lists its own changes."""

from typing import Any

from sonocad.bundle.migration import Migration

_TABLE_OPTIONS: dict[str, Any] = {"images": None, "sheet": None, "pattern": None, "encoding": None, "normal": None}

LABEL_APP = "sonocad.label.app", "sonocad.integrations.monai_label.app"
"""The module that a labels folder's main.py imports: its old name and its new one."""


def _paint_as_trained(config: Any) -> Any:
    """A model of format 1 has learnt from scans whose coloured calipers were not painted out."""
    if isinstance(config, list):
        return [_paint_as_trained(item) for item in config]
    if not isinstance(config, dict):
        return config
    config = {key: _paint_as_trained(item) for key, item in config.items()}
    if str(config.get("_target_")).endswith(".PaintOutMarksd"):
        config.setdefault("by_colour", False)
    return config


MIGRATION = Migration(
    targets={
        "sonocad.transforms.ToScened": "sonocad.transforms.NormaliseScand",
        "DataLoader": "sonocad.training.ShardedDataLoader",
    },
    files={"train": _paint_as_trained, "inference": _paint_as_trained},
    added={
        "train": _TABLE_OPTIONS
        | {"only": None, "distributed": False, "subgroup": [], "reader": [], "covariates": []}
        | {"sensitivity": None, "specificity": None},
        "inference": _TABLE_OPTIONS
        | {"label": None, "merge": {}, "drop": [], "where": {}, "mask_value": None, "dicom": False},
        "evaluate": _TABLE_OPTIONS | {"subgroup": [], "reader": []},
    },
)
