"""What the `initialize` and `run` items of a bundle's configs call under `monai.bundle`.

`initialize` replaces the workflow's config with the one that a `sonocad` command would read from the same files and
overrides. The `run` items take the workflow's config as they find it, with whatever a program has set since.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakSet

from monai.bundle import DEFAULT_EXP_MGMT_SETTINGS, ConfigParser, ConfigWorkflow
from monai.utils import ensure_tuple

from sonocad.bundle import Config
from sonocad.bundle.items import as_typed
from sonocad.bundle.run_format import FORMAT, configs_format, model_format
from sonocad.bundle.runtime import MonaiCall, monai_call
from sonocad.bundle.stored import migrated_weights, trained_settings
from sonocad.bundle.vendored import PACKAGE, is_running
from sonocad.bundle.weights import read_weights
from sonocad.errors import Refusal
from sonocad.exits import exit_status

_NO_OVERRIDES = {"workflow_name", *inspect.signature(ConfigWorkflow).parameters}
_initialized: WeakSet[ConfigWorkflow] = WeakSet()


def initialize() -> None:
    call = monai_call()
    if call.command == "run":
        _exit_on_failure(lambda: _initialize(call))
    else:
        _initialize(call)


def train() -> None:
    from sonocad.workflows.train import train

    _run(train, "train")


def predict() -> None:
    from sonocad.workflows.predict import predict

    _run(predict, "inference")


def evaluate() -> None:
    from sonocad.workflows.evaluate import evaluate

    _run(evaluate, "evaluate")


def _run(job: Callable[[Config], int], name: str) -> None:
    call = monai_call()
    content = as_typed({id: value for id, value in call.workflow.parser.get().items() if id != ConfigParser.meta_key})
    _exit_on_failure(lambda: job(Config.load(call.folder, name, overrides=content)))


def _exit_on_failure(job: Callable[[], int]) -> None:
    """On MONAI's command line, an exception would be buried in a hundred lines."""
    status = exit_status(job)
    if status:
        raise SystemExit(status)


def _initialize(call: MonaiCall) -> int:
    folder, parser = call.folder, call.workflow.parser
    # Packs share a package's name only if they share its source, unless one was edited afterwards.
    own_code = folder / PACKAGE.name
    if own_code.is_dir() and not is_running(own_code):
        raise Refusal(f"{own_code} differs from {PACKAGE}, which Python has already imported. Use a process for each.")
    if call.arguments is not None:
        _read_again(call, call.arguments)
        _initialized.add(call.workflow)
    elif call.workflow not in _initialized and (
        configs_format(folder) < FORMAT or ("stages" not in parser and trained_settings(folder))
    ):
        raise Refusal(f"{folder} needs more than its config files. Open it with `monai.bundle.create_workflow`.")
    if call.command == "load" and model_format(folder) < FORMAT:
        # It would skip, in silence, each tensor that has a new name.
        stored = read_weights(folder)
        needed = migrated_weights(folder, dict(stored), parser.get_parsed_content("network_def"))
        if any(tensor is not stored.get(name) for name, tensor in needed.items()):
            raise Refusal(f'{folder} is in an earlier format. Run `sonocad upgrade "{folder}"`, and load it again.')
    return 0


def _read_again(call: MonaiCall, arguments: dict[str, Any]) -> None:
    given = arguments["config_file"]
    if isinstance(given, str) and not Path(given).is_file():
        given = given.split(",")
    files = [Path(file).absolute() for file in ensure_tuple(given)]
    own = {call.folder / "configs" / f"{name}.json": name for name in ("evaluate", "inference", "train")}
    # The zoo stacks evaluate.json on train.json. Here that is allowed, and not needed.
    name = next((name for file, name in own.items() if file in files), None)
    if name is None or call.command == "load":
        name = "train" if "stages" in call.workflow.parser and call.command != "load" else "inference"
    overlays = [file for file in files if file not in own]
    overrides = {id: value for id, value in arguments.items() if id not in _NO_OVERRIDES}
    config = Config.load(call.folder, name, overlays=overlays, overrides=overrides)
    parser = call.workflow.parser
    parser.set(config.content | {parser.meta_key: parser[parser.meta_key]})
    tracking = arguments.get("tracking")
    if tracking is not None:
        settings = DEFAULT_EXP_MGMT_SETTINGS.get(str(tracking)) or ConfigParser.load_config_files(tracking)
        call.workflow.patch_bundle_tracking(parser, settings)
    parser.parse(reset=True)
