"""What has changed in the shared packages since format 1. Each study lists its own changes."""

from typing import Any

from sonocad.bundle.migration import Migration

_TABLE_OPTIONS: dict[str, Any] = {"images": None, "sheet": None, "pattern": None, "encoding": None, "normal": None}

LABEL_APP = "sonocad.label.app", "sonocad.integrations.monai_label.app"
"""The module that a labels folder's main.py imports: its old name and its new one."""

MIGRATION = Migration(
    targets={"DataLoader": "sonocad.training.ShardedDataLoader"},
    added={
        "train": _TABLE_OPTIONS | {"only": None, "distributed": False, "subgroup": []},
        "inference": _TABLE_OPTIONS | {"label": None, "merge": {}, "drop": [], "where": {}, "dicom": False},
        "evaluate": _TABLE_OPTIONS | {"subgroup": []},
    },
)
