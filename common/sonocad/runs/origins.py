"""The earlier models that a model started from. Their credits and terms go with it, and their figures do not."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from sonocad.bundle.locate import READY, SHIPPED
from sonocad.bundle.run_format import METADATA, RECORD
from sonocad.bundle.vendored import vendored_package
from sonocad.bundle.weights import WEIGHTS
from sonocad.files import file_digest, read_json
from sonocad.report.wording import as_markdown
from sonocad.runs import trained_on


class Origin(TypedDict):
    name: str
    authors: str | None
    data: str
    """The source and terms of its training data, in Markdown."""
    licence: str | None
    """The text of the licence of its weights, unless that is Apache-2.0."""


def is_pack(folder: Path) -> bool:
    """Tell a pack from a run that a pack's code has trained, which has that code too but also private files."""
    return bool(vendored_package(folder)) and not (folder / trained_on.FILE).exists()


def ready_model(root: Path) -> Path | None:
    """Find the ready model with these weights, however it was copied or renamed."""
    own = (root / WEIGHTS).is_file() and file_digest(root / WEIGHTS)
    return next((file.parents[1] for file in READY.glob(f"*/{WEIGHTS}") if file_digest(file) == own), None)


def sections(card: str) -> dict[str, str]:
    """Give the text under each second-level heading of a model card."""
    pieces = re.split(r"^## (.+)\n", card, flags=re.MULTILINE)
    return {heading: text.strip() for heading, text in zip(pieces[1::2], pieces[2::2], strict=True)}


def origins_of(folder: Path) -> list[Origin]:
    """The origins of a model that starts from the one in `folder`: that model, then those that it started from."""
    record = read_json(folder / RECORD) if (folder / RECORD).is_file() else {}
    published = ready_model(folder) or (folder if is_pack(folder) else None)
    if published:
        metadata, card = read_json(published / METADATA), _text(published / "docs" / "README.md")
        name, authors = metadata["name"], metadata["authors"]
        data = sections(card).get("Data") or as_markdown(metadata["data_source"])
    else:
        # A run's folder may be named after its patients or its hospital.
        name, authors = "an earlier model", None
        data = "Its data and their terms are known only to whoever trained it."
    licence, apache = _text(folder / "LICENSE"), _text(next(SHIPPED.glob("*/LICENSE")))
    own_licence = licence if licence.split() not in ([], apache.split()) else None
    return [Origin(name=name, authors=authors, data=data, licence=own_licence), *record.get("origins", ())]


def describe_origins(origins: Sequence[Origin]) -> str:
    """A section of a model card, in Markdown."""
    paragraphs = ["## Starting model"]
    for index, origin in enumerate(origins):
        subject = "That model" if index else "This model"
        authors = f" Its authors: {as_markdown(origin['authors']).rstrip('.')}." if origin["authors"] else ""
        paragraphs.append(
            f"{subject} started from the weights of {as_markdown(origin['name'])}.{authors} "
            "The credit and the terms of that model's data apply to this one too:"
        )
        paragraphs.append(_quoted(origin["data"]))
        if origin["licence"]:
            paragraphs.append("So does the licence of its weights:")
            paragraphs.append(_quoted("\n".join(map(as_markdown, origin["licence"].strip().splitlines()))))
    return "\n\n".join(paragraphs)


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
