"""gallery.html, in which the user looks through predictions under the files' own names."""

import base64
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sonocad.cohort import Case, Task
from sonocad.errors import ImageError
from sonocad.images import load_image
from sonocad.inference import Prediction
from sonocad.report.case_files import overlay_path
from sonocad.report.html import jpeg_url, write_page

GALLERY = "gallery.html"
_THUMBNAIL = 240, 180


def write_gallery(folder: Path, cases: Sequence[Case], predictions: Sequence[Prediction], task: Task) -> None:
    """Write a page that needs no server. Its pictures are those in `overlays`, which load as they come into view."""
    script = (files("sonocad.report") / "templates" / "gallery.js").read_text(encoding="utf-8")
    write_page(
        folder / GALLERY,
        "gallery",
        cards=[_card(folder, *pair, task) for pair in zip(cases, predictions, strict=True)],
        task=task,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _card(folder: Path, case: Case, prediction: Prediction, task: Task) -> dict[str, Any]:
    probabilities = dict(zip(task.classes, prediction.probabilities or (), strict=False))
    name = case.name if case.frame is None else f"{case.name}, frame {case.frame}"
    overlay = overlay_path(case).as_posix() if (folder / overlay_path(case)).is_file() else None
    return {
        "name": _printable(name),
        "code": case.code,
        "overlay": overlay,
        "picture": overlay or (None if case.fault or prediction.excluded else _thumbnail(case)),
        "predicted": prediction.predicted,
        "label": case.label,
        "error": _printable(prediction.error or ""),
        "unfamiliar": prediction.unfamiliar,
        "numbers": {
            "probability": probabilities.get(prediction.predicted or ""),
            "positive": probabilities.get(task.positive or ""),
            "quality": prediction.quality,
            "diameter": prediction.diameter_mm,
            "area": prediction.mask_area,
        },
    }


def _printable(text: str) -> str:
    """A file's name from an old archive may be no Unicode at all."""
    return text.encode(errors="backslashreplace").decode()


def _thumbnail(case: Case) -> str | None:
    """For a scan without an overlay, as from a model that only classifies."""
    with suppress(ImageError):
        pixels = load_image(case.image, case.frame).display()
        picture = Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))
        picture.thumbnail(_THUMBNAIL)
        return jpeg_url(picture)
    return None
