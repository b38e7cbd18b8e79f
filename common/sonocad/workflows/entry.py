"""What the `initialize` and `run` items of a bundle's configs call under `monai.bundle`."""

import sys
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from sonocad.bundle import Config
from sonocad.bundle.config import trained_settings
from sonocad.bundle.run_format import require_known_format
from sonocad.bundle.runtime import bundle_folder, running_workflow
from sonocad.bundle.settings import TEXT_SETTINGS, as_typed
from sonocad.bundle.vendored import PACKAGE, is_running
from sonocad.errors import Refusal
from sonocad.exits import exit_status


def initialize() -> None:
    """Give the workflow the shapes and settings of a model that was trained inside the bundle's folder.

    Without this, `monai.bundle.load` would build the default network and skip every tensor that does not fit.
    """
    workflow = running_workflow()
    parser = workflow.parser
    if getattr(sys.modules["__main__"].__spec__, "parent", None) != "monai.bundle":
        _require_readable(bundle_folder(workflow))
    elif status := exit_status(lambda: _require_readable(bundle_folder(workflow))):
        raise SystemExit(status)  # On MONAI's command line, an exception is buried in a hundred lines.
    if not (trained := _trained(workflow)):
        return
    if "stages" in parser:
        # Only the network: a new training must not inherit the last one's settings.
        trained = {"network_def": _standalone_network(trained)}
    changed = _changes(workflow, "train", "inference", "evaluate")
    parser.update({key: value for key, value in trained.items() if key not in changed})
    parser.parse(reset=True)


def train() -> None:
    from sonocad.workflows.train import train

    _run(train, "train", "train")


def predict() -> None:
    from sonocad.workflows.predict import predict

    _run(predict, "inference", "inference")


def evaluate() -> None:
    from sonocad.workflows.evaluate import evaluate

    # The zoo stacks evaluate.json on train.json. Here that is allowed, and not needed.
    _run(evaluate, "evaluate", "train", "inference", "evaluate")


def _require_readable(folder: Path) -> int:
    require_known_format(folder)
    # Packs share a package's name only if they share its source, unless one was edited afterwards.
    if (own := folder / PACKAGE.name).is_dir() and not is_running(own):
        raise Refusal(f"{own} differs from {PACKAGE}, which Python has already imported. Give each its own process.")
    return 0


def _run(job: Callable[[Config], int], name: str, *files: str) -> None:
    workflow = running_workflow()
    status = exit_status(lambda: job(Config.load(bundle_folder(workflow), name, overrides=_changes(workflow, *files))))
    if status:
        raise SystemExit(status)


def _trained(workflow: ConfigWorkflow) -> dict[str, Any]:
    given = workflow.parser.get("bundle_root")
    return trained_settings(Path(given) if isinstance(given, str) else bundle_folder(workflow))


def _changes(workflow: ConfigWorkflow, *files: str) -> dict[str, Any]:
    """What overlays and options have changed. MONAI keeps only the merged config, so it is compared with the files."""
    folder, trained = bundle_folder(workflow), _trained(workflow)
    known = [_as_parsed(ConfigParser.load_config_file(folder / "configs" / f"{name}.json")) for name in files]
    if trained:
        known.append(_as_parsed({"network_def": _standalone_network(trained)}))
        known += [_as_parsed(trained)] if "inference" in files else []
    return {
        key: as_typed(value) if key in TEXT_SETTINGS else value
        for key, value in workflow.parser.get().items()
        if key != "_meta_" and not any(key in content and content[key] == value for content in known)
    }


def _as_parsed(content: dict[str, Any]) -> dict[str, Any]:
    parser = ConfigParser(deepcopy(content))
    parser.resolve_macro_and_relative_ids()
    return parser.get()


def _standalone_network(trained: dict[str, Any]) -> dict[str, Any]:
    """The trained `network_def`, with the values of the settings that it refers to."""
    return {
        key: trained.get(value[1:], value) if isinstance(value, str) and value.startswith("@") else value
        for key, value in trained["network_def"].items()
    }
