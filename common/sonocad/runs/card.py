"""A run's card: its README, and the credits in its metadata. They describe that run alone.

Training may start from the configs of a ready model, a run or a pack. Nothing that those say about their own data,
figures, authors or terms is true of the new run.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.bundle.locate import READY, SHIPPED
from sonocad.bundle.run_format import METADATA, RECORD
from sonocad.bundle.stored import MODEL_SETTINGS
from sonocad.bundle.vendored import vendored_package
from sonocad.evaluation.scoring import HEADLINES, named_figures
from sonocad.files import read_json
from sonocad.report import wording
from sonocad.runs.origins import Origin, describe_origins

_CREDITS = ("name", "task", "version", "changelog", "authors", "copyright")


def method_name(config: Config) -> str:
    """The name of the bundle whose method a config trains: "generalist" for the ready model "breast-lesion"."""
    if not _is_model(config.folder):
        return config.metadata.get("name", config.folder.name)
    name = read_json(config.folder / RECORD).get("bundle", config.folder.name)
    return read_json(READY / name / RECORD)["bundle"] if (READY / name / RECORD).is_file() else name


def credits(config: Config) -> dict[str, Any]:
    """The metadata that a new run takes from its method's bundle, in place of that of an earlier model."""
    name = method_name(config)
    if not _is_model(config.folder):
        return {}
    if (SHIPPED / name / METADATA).is_file():
        shipped = read_json(SHIPPED / name / METADATA)
        return {key: shipped[key] for key in _CREDITS}
    authors = "the authors of this model"
    return {
        "name": name,
        "task": config.metadata.get("description", name),
        "authors": authors.capitalize(),
        "copyright": f"Copyright (c) {authors}",
    }


def licence_file(config: Config) -> Path:
    """The licence of the method. A pack's own LICENSE is that of its weights."""
    shipped = SHIPPED / method_name(config) / "LICENSE"
    if _is_model(config.folder) and shipped.is_file():
        return shipped
    return (vendored_package(config.folder) or config.folder) / "LICENSE"


def readme(config: Config, metrics: Mapping[str, Any], origins: Sequence[Origin]) -> str:
    """The text of docs/README.md. It holds none of the user's text, which Markdown could take for markup."""
    name = method_name(config)
    lines = [
        f"# A model trained with `{name}`",
        "",
        f"{config.metadata.get('description', '')} This is research software, not a medical device.".strip(),
        "",
        f"These figures come from {metrics['images']} images of this run's own cohort, each predicted by a model that",
        "had not learnt from it. `report.html` describes the cohort, the method and the limits of the figures.",
        "",
        "| Figure | Value | 95% interval | Images |",
        "|---|---|---|---|",
    ]
    for key, figure in named_figures(metrics, (*HEADLINES, "sensitivity", "specificity")).items():
        name = wording.as_markdown(wording.figure_name(key))
        cells = name, wording.number(figure["value"]), wording.interval(figure), str(figure["n"])
        lines.append(f"| {' | '.join(cells)} |")
    if metrics["simulated"]:
        lines += ["", wording.SIMULATED]
    lines += ["", "This folder holds private files. To share the model, use `sonocad pack`."]
    if origins:
        lines += ["", describe_origins(origins)]
    return "\n".join(lines) + "\n"


def _is_model(folder: Path) -> bool:
    """Whether training or packing wrote this folder's configs. A bundle that was trained in place keeps its own."""
    return (folder / RECORD).is_file() and not (folder / MODEL_SETTINGS).is_file()
