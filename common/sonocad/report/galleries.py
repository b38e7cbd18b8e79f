"""The typical and the worst cases, as pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from monai.data.box_utils import box_iou
from PIL import Image

from sonocad.cohort import Case, Task
from sonocad.evaluation.diagnosis import Scored
from sonocad.evaluation.scoring import boxed, counted_classes, diagnosed
from sonocad.images import Scan, load_image
from sonocad.inference import Prediction
from sonocad.report.case_files import overlay_path
from sonocad.report.html import jpeg_url
from sonocad.report.redact import redact

SIZE = 4


@dataclass(frozen=True)
class Example:
    picture: str
    code: str
    caption: str


Ranked = list[tuple[float, Case, str]]
"""How well each case went, and that in words."""


def galleries(folder: Path, pairs: Scored, task: Task) -> dict[str, dict[str, list[Example]]]:
    """For each section of the results, the cases around the median and the worst ones. `folder` holds the pictures."""
    dices = [(found.dice, case) for case, found in pairs if found.dice is not None]
    overlaps = [(_overlap(case, found), case) for case, found in boxed(pairs) if case.target_box]
    calls = _calls(pairs, task)
    sections: dict[str, Ranked] = {
        "per_image": _diagnoses(pairs, task),
        "outlines": [(dice, case, f"Dice {dice:.2f}") for dice, case in dices],
        "boxes": [(overlap, case, f"IoU {overlap:.2f}") for overlap, case in overlaps],
    }
    result = {}
    for section, ranked in sections.items():
        ranked.sort(key=lambda entry: entry[0])
        middle = max(0, (len(ranked) - SIZE) // 2)
        result[section] = {
            name: [
                Example(picture, case.code, "; ".join(filter(None, (calls.get(case.code, case.label), text))))
                for _, case, text in chosen
                if (picture := _thumbnail(folder, case))
            ]
            for name, chosen in (("Typical", ranked[middle : middle + SIZE]), ("Worst", ranked[:SIZE]))
            if chosen
        }
    return result


def _calls(pairs: Scored, task: Task) -> dict[str, str]:
    """By case code, the true class and what the model called it."""
    calls, counted = {}, counted_classes(pairs, task)
    for case, prediction in diagnosed(pairs):
        if not prediction.probabilities:
            cause = "took it for another kind of scan" if prediction.out_of_scope else "failed"
            call = f"missed because the model {cause}"
        elif prediction.predicted != case.label:
            call = f"wrongly called {prediction.predicted}"
        else:
            call = "called correctly" if counted[case.code] == case.label else "missed because nothing was outlined"
        calls[case.code] = f"{case.label}, {call}"
    return calls


def _diagnoses(pairs: Scored, task: Task) -> Ranked:
    """Ranked by the probability of the true class, with all misses before all hits."""
    ranked: Ranked = []
    counted = counted_classes(pairs, task)
    for case, prediction in diagnosed(pairs):
        if not prediction.probabilities:
            ranked.append((0, case, ""))
            continue
        probability = prediction.probabilities[task.classes.index(case.label or "")]
        rank = probability + (2 if counted[case.code] == case.label else 0)
        ranked.append((rank, case, f"probability of {case.label} {probability:.2f}"))
    return ranked


def _overlap(case: Case, prediction: Prediction) -> float:
    return float(box_iou(np.array([case.target_box]), np.array([prediction.box]))[0, 0]) if prediction.box else 0


def _thumbnail(folder: Path, case: Case) -> str | None:
    """None if there is no overlay, and the scan has since been moved."""
    if (path := folder / overlay_path(case)).is_file():
        with Image.open(path) as file:
            image = file.copy()
    elif case.image.name and case.image.exists():
        image = redacted_picture(load_image(case.image, case.frame))
    else:
        return None
    image.thumbnail((720, 400))
    return jpeg_url(image)


def redacted_picture(scan: Scan) -> Image.Image:
    pixels = redact(scan.display(), region=scan.header.region)
    return Image.fromarray(np.moveaxis(pixels.repeat(3 // len(pixels), axis=0), 0, -1))
