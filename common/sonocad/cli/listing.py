"""`list`."""

import inspect
import json
import shutil
import textwrap
from collections.abc import Iterator
from itertools import takewhile
from typing import Annotated

import typer

from sonocad.cli.training import train
from sonocad.exits import exit_status

_OPTIONS = {"dataset_dir", "output_dir", "subgroup", "reader", *inspect.signature(train).parameters}
"""The settings that `train --help` describes."""
_MEANINGS = {
    "fold_count": "The number of folds to make when the table has no `fold` column.",
    "validation_share": "The share of each fold's training cases that is held back to calibrate the probabilities.",
    "threshold": "The score from which a case is called positive. `balanced` is the share of positive training cases.",
    "distinct_patients": "Whether equal patient identifiers in two cohorts belong to different people.",
    "distributed": "Whether torchrun's processes train each network together. The overlay multi_gpu_train sets it.",
    "region": "What the model takes of your regions, such as the `roi` column.",
    "seed": "Decides the folds, the initial weights and the augmentation.",
    "workers": "The number of processes that load and augment scans. Raise it for a GPU.",
    "simulated": "The simulated cohort on which the bundle trains if no data is named.",
    "epochs": "The number of passes over the training scans.",
    "batch_size": "The number of scans in one training step.",
    "learning_rate": "The size of the optimiser's steps.",
    "weight_decay": "How strongly the weights are pulled towards zero.",
    "label_smoothing": "The share of each label that is spread over all classes, against overconfidence.",
    "image_size": "The rows and columns to which each scan is resized.",
    "mirror": "Whether a prediction is averaged with that of the mirror image.",
    "val_interval": "The number of epochs between two validations.",
    "checkpoint_every": "The number of epochs between two checkpoints, from which a stopped run resumes.",
}
"""Of the settings that several bundles have. A bundle's metadata gives its own, under `meanings`."""
_NO_OVERLAYS = {"train", "inference", "evaluate", "metadata"}


def list_(
    bundle: Annotated[
        str | None, typer.Argument(metavar="[BUNDLE]", help="A bundle, a ready model or a run, to see its settings.")
    ] = None,
) -> None:
    """List the bundles and the ready models, or the settings of one with their defaults."""

    def job() -> int:
        typer.echo("\n".join(_settings(bundle) if bundle else _bundles()))
        return 0

    raise typer.Exit(exit_status(job))


def _bundles() -> Iterator[str]:
    from sonocad.bundle.locate import READY, SHIPPED
    from sonocad.bundle.run_format import METADATA
    from sonocad.files import read_json

    for title, root in ("Bundles, to train on your scans:", SHIPPED), ("Ready models, to predict at once:", READY):
        yield title
        for file in sorted(root.glob(f"*/{METADATA}")):
            yield f"  {file.parents[1].name:<16}{read_json(file)['task']}"
        yield ""
    yield "To see the settings of one, give its name: sonocad list generalist"


def _settings(name: str) -> Iterator[str]:
    from sonocad.bundle import Config, locate_bundle
    from sonocad.bundle.locate import SHIPPED
    from sonocad.bundle.run_format import METADATA, RECORD
    from sonocad.files import read_json

    config = Config.load(locate_bundle(name), "train")
    meanings, schemas = dict(_MEANINGS), config.extension.get("settings", {})
    if (config.folder / RECORD).is_file():  # A run's settings are those of the bundle that trained it.
        for file in SHIPPED.glob(f"*/{METADATA}"):
            if file.parents[1].name == read_json(config.folder / RECORD).get("bundle"):
                meanings |= read_json(file)["sonocad"]["meanings"]
    meanings |= config.extension.get("meanings", {})
    width = min(shutil.get_terminal_size().columns, 120)
    yield f"{name}: {config.metadata['task']}\n\nSettings, with their defaults. To change one, add --set KEY=VALUE."
    # A config has the user's settings on top, and its objects from `bundle_root` on.
    for key in takewhile(lambda key: key != "bundle_root", config.content):
        if key not in _OPTIONS:
            yield f"  {key} = {json.dumps(config[key], ensure_ascii=False)}"
            allowed = f" Give {schemas[key]['description']}." if key in schemas else ""
            text = (meanings.get(key, "") + allowed).strip()
            yield from textwrap.wrap(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)
    yield "  device = the best available\n      Where to compute, such as cpu or cuda:1."
    overlays = sorted({file.stem for file in (config.folder / "configs").glob("*.json")} - _NO_OVERLAYS)
    if overlays:
        yield f"\nOverlays, for --overlay NAME: {', '.join(overlays)}"
    yield f"The method is described in {config.folder / 'docs' / 'README.md'}"


COMMANDS = (list_,)
