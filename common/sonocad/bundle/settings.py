"""Checking the user's settings. MONAI itself accepts any misspelling in silence."""

import difflib
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jsonschema import Draft202012Validator

from sonocad.bundle.items import references, split_id

_TEXTS = (
    "dataset_dir",
    "output_dir",
    "feature_cache",
    "parameter_file",
    "start_from",
    "label",
    "positive",
    "test_from",
    "hold_out",
    "images",
    "sheet",
    "pattern",
    "encoding",
    "normal",
)
_COLUMN_LISTS = ("subgroup", "reader", "covariates")
TEXT_SETTINGS = frozenset({*_TEXTS, *_COLUMN_LISTS, "columns", "merge", "drop", "where", "structures"})
"""Settings that hold the user's own text. They are taken literally, never as config expressions."""

SET_BY_THE_RUNNER = ("stage", "train_datalist", "validate_datalist", "datalist", "cache_dir", "workspace", "network")
SET_BY_MONAI_TOOLS = re.compile(r"_meta_|tracking.*|experiment_name|run_name|displayable_configs")

_TEXT = {"type": ["string", "null"], "description": "text"}
_PAIRS = {"type": "object", "additionalProperties": {"type": "string"}, "description": "a mapping of names"}
_FLAG = {"type": "boolean", "description": "true or false"}
_COUNT = {"type": "integer", "minimum": 1, "description": "a whole number from 1"}
_COLUMNS = {"type": "array", "items": {"type": "string"}, "description": "a list of columns"}
_SHARE = {
    "type": ["number", "null"],
    "exclusiveMinimum": 0,
    "exclusiveMaximum": 1,
    "description": "a share between 0 and 1, such as 0.95",
}
_SHARED: dict[str, Any] = {
    **dict.fromkeys(_TEXTS, _TEXT),
    **dict.fromkeys(("columns", "merge", "where"), _PAIRS),
    **dict.fromkeys(("epochs", "batch_size", "val_interval", "checkpoint_every"), _COUNT),
    **dict.fromkeys(("overwrite", "distributed", "distinct_patients", "dicom"), _FLAG),
    "drop": {"type": "array", "items": {"type": "string"}, "description": "a list of classes"},
    **dict.fromkeys(_COLUMN_LISTS, _COLUMNS),
    **dict.fromkeys(("sensitivity", "specificity"), _SHARE),
    "region": {
        "enum": ["none", "optional", "required", "crop", "outline"],
        "description": "left as the bundle's config has it",
    },
    "mask_value": {"type": ["integer", "string", "null"], "description": "a whole number or a name"},
    "structures": _PAIRS | {"description": 'a mapping of names to labels, such as {"nerve": "1"}'},
    "seed": {"type": "integer", "minimum": 0, "maximum": 2**32 - 1, "description": "a whole number from 0"},
    "workers": {"type": "integer", "minimum": 0, "description": "a whole number from 0"},
    **dict.fromkeys(
        ("fold_count", "inner_fold_count"), _COUNT | {"minimum": 2, "description": "a whole number from 2"}
    ),
    "learning_rate": {"type": "number", "exclusiveMinimum": 0, "description": "a number above 0"},
    "validation_share": {
        "type": "number",
        "minimum": 0,
        "maximum": 0.5,
        "description": "a number from 0 to 0.5",
    },
    "folds": {
        "anyOf": [
            {"enum": ["first", "all"]},
            {"type": "array", "items": {"type": "integer"}, "minItems": 1, "uniqueItems": True},
        ],
        "description": '"first", "all", or fold numbers such as 0,1',
    },
    "only": {"anyOf": [{"enum": [None, "final"]}, {"type": "integer"}], "description": 'a fold number, or "final"'},
    "simulated": {
        "type": "object",
        "properties": {
            "target": {"enum": ["gland", "lesion"]},
            "patients": _COUNT,
            "images_per_patient": _COUNT,
            "normals": {"type": "boolean"},
            "shape": {
                "type": "array",
                "items": {"type": "integer", "minimum": 32},
                "minItems": 2,
                "maxItems": 2,
            },
            "seed": {"type": "integer", "minimum": 0},
        },
        "additionalProperties": False,
        "description": "a mapping of target (gland or lesion), patients, images_per_patient, normals, shape and seed",
    },
    "threshold": {
        "anyOf": [{"const": "balanced"}, {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}],
        "description": '"balanced", or a probability between 0 and 1',
    },
}


def coerce(key: str, value: Any, default: Any) -> Any:
    """Undo what a command line does to a value: `--label 1` arrives as a number, `--flag false` as text."""
    if isinstance(value, tuple | list):
        value = [coerce("", item, None) for item in value]
    if key == "covariates" and isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    if key in ("drop", "folds", *_COLUMN_LISTS) and value not in ("first", "all") and not isinstance(value, list):
        value = [value]
    if key == "image_size" and isinstance(value, int) and isinstance(default, list):
        return [value] * len(default)
    if key in TEXT_SETTINGS and value is not None:
        if isinstance(value, dict):
            return {str(old): str(new) for old, new in value.items()}
        return [str(item) for item in value] if isinstance(value, list) else str(value)
    if isinstance(default, bool) and isinstance(value, str):
        return {"true": True, "false": False}.get(value.casefold(), value)
    if isinstance(value, float) and value.is_integer() and type(default) is int:
        return int(value)
    return str(value) if key == "device" and not isinstance(value, dict) else value


def unknown_setting(key: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(split_id(key)[-1], [name for name in known if name[0] != "_"], 1)
    remedy = f"Did you mean {close[0]!r}?" if close else "The settings stand at the top of the bundle's config."
    return f"There is no setting {key!r}. {remedy}"


def check_settings(
    content: Mapping[str, Any], defaults: Mapping[str, Any], schemas: Mapping[str, Any]
) -> Iterator[str]:
    """The problems with `content`, given the bundle's own config and its schemas for settings."""
    used = set(references([value for key, value in content.items() if key not in TEXT_SETTINGS]))
    for key, value in content.items():
        schema = schemas.get(key) or _SHARED.get(key)
        if key == "structures" and key not in defaults:
            yield "--structure is only for training and evaluating a bundle that has `structures`, such as generalist."
        elif key not in defaults and key not in used and not SET_BY_MONAI_TOOLS.fullmatch(key):
            yield unknown_setting(key, content.keys() & used | defaults.keys())
        elif key in SET_BY_THE_RUNNER and value != defaults.get(key, value):
            yield f"{key!r} is filled in while the bundle runs, and cannot be set."
        elif key == "device" and not _available(value):
            yield f"The device {value!r} is not available here. Leave the setting out, or use 'cpu'."
        elif schema and not Draft202012Validator(schema).is_valid(value):
            yield f"The setting {key!r} is {value!r}. It must be {schema['description']}."
        elif not schema and key in defaults:
            yield from _unknown_below(key, value, defaults[key])


def _unknown_below(path: str, value: Any, default: Any) -> Iterator[str]:
    """Misspellings inside an item, such as `train#trainer#max_epohcs`."""
    if value == default:
        return
    if isinstance(value, list) and isinstance(default, list):
        for index, (item, usual) in enumerate(zip(value, default, strict=False)):
            yield from _unknown_below(f"{path}#{index}", item, usual)
    elif isinstance(value, dict) and isinstance(default, dict) and value.get("_target_") == default.get("_target_"):
        for key, item in value.items():
            if key in default:
                yield from _unknown_below(f"{path}#{key}", item, default[key])
            elif key[0] != "_" and key not in _parameters(default):
                yield unknown_setting(f"{path}#{key}", _parameters(default))


def _parameters(item: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that an item may have: its own, and the arguments of its `_target_` and that one's bases."""
    known = dict(item)
    if "_target_" in item:
        from pydoc import locate

        from monai.bundle import ConfigComponent

        target: Any = locate(ConfigComponent(dict(item)).resolve_module_name())
        for function in target.__mro__[:-1] if inspect.isclass(target) else [target]:
            known |= inspect.signature(function).parameters
    return known


def _available(device: Any) -> bool:
    if isinstance(device, dict) or device == "cpu" or str(device).startswith(("$", "@")):
        return True
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError):
        return False
    return True
