"""What the model zoo requires of a bundle: versions, the checks that it runs, and its limit on files."""

import hashlib
import json
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from sonocad.networks import Model

LARGEST_FILE = 25_000_000
OWN_FIELDS = {"monai": "monai_version", "torch": "pytorch_version", "numpy": "numpy_version"}
"""The packages that metadata.json does not list under `required_packages_version`."""

_FOR_THE_COMMAND = {"typer"}
_ENGINES = ("bm3d", "pyradiomics")


def requirements(configs: Mapping[str, Any]) -> dict[str, str]:
    """Give the versions in use of what the pack's code imports, and of any optional engine that is chosen."""
    lines = (line for line in metadata.requires("sonocad") or () if "extra ==" not in line)
    names = {re.split(r"[^\w-]", line)[0] for line in lines} - _FOR_THE_COMMAND
    names |= {engine for engine in _ENGINES if f'"{engine}"' in json.dumps(configs)}
    # A local suffix such as +cpu is on no common index.
    return {name: metadata.version(name).partition("+")[0] for name in sorted(names, key=str.casefold)}


def waivers(model: Model, data_format: Mapping[str, Any]) -> dict[str, str]:
    """Give the lists in the zoo's ci/bundle_custom_data.py that must name this bundle, each with the reason."""
    if model.staged:
        stages = "The model has several stages, some outside PyTorch, which its `inferer` runs."
        return {
            "exclude_verify_shape_list": f"{stages} `verify_net_in_out` expects one forward pass from image to tensor.",
            "exclude_verify_torchscript_list": f"{stages} TorchScript cannot hold them.",
        }
    if "pred" in data_format["outputs"]:
        return {}
    names = " and ".join(f"`{name}`" for name in data_format["outputs"])
    return {
        "exclude_verify_shape_list": f"The network gives {names} by name. `verify_net_in_out` expects one bare tensor."
    }


def large_files(files: Mapping[str, bytes], url: str | None) -> list[dict[str, str]]:
    """Give the entries of large_files.yml. Only the weights can grow so large."""
    return [
        {"path": path, "url": url or "", "hash_val": hashlib.sha256(content).hexdigest(), "hash_type": "sha256"}
        for path, content in files.items()
        if path.startswith("models/") and len(content) > LARGEST_FILE
    ]
