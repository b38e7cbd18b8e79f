"""Rewriting a stored run in today's format."""

from pathlib import Path

from sonocad.bundle import Config, open_model
from sonocad.bundle.run_format import FORMAT, METADATA, RECORD, configs_format, model_format
from sonocad.bundle.stored import MODEL_SETTINGS, read_config, read_stored
from sonocad.bundle.weights import WEIGHTS, save_tensors
from sonocad.files import atomic, link_or_copy, write_json


def is_current(folder: Path) -> bool:
    return configs_format(folder) == model_format(folder) == FORMAT


def upgrade_run(folder: Path) -> None:
    """Replace the files one by one. The two that state the format come last.

    Until then the run is migrated on opening, which leaves alone what is already new. So it is whole at each moment.
    """
    configs = sorted(file.relative_to(folder) for file in folder.glob("configs/*.json"))
    names = [name for name in configs if name != METADATA]
    names += [MODEL_SETTINGS, Path("metrics.json"), Path("scores.json"), METADATA, RECORD]
    # All is read first, so that a run that does not open is left as it was.
    contents = {name: read_stored(folder, name) for name in names if (folder / name).is_file()}
    if (folder / WEIGHTS).is_file() and model_format(folder) < FORMAT:
        save_tensors(folder / WEIGHTS, open_model(folder).state_dict())
    _renew_template(folder)
    for name, content in contents.items():
        if content != read_config(folder / name):
            write_json(folder / name, content)


def _renew_template(folder: Path) -> None:
    """Store the template of the methods paragraph that the run now uses. The old one may hold the user's edits."""
    from sonocad.report.methods import TEMPLATE, template_file

    own, used = folder / TEMPLATE, template_file(Config.load(folder, "inference"))
    if used == own:
        return
    kept = own.with_suffix(".format-1.jinja")
    if own.is_file() and not kept.exists():
        link_or_copy(own, kept)
    with atomic(own) as partial:
        partial.write_bytes(used.read_bytes())
