"""The typical and the worst cases, as pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from monai.data.box_utils import box_iou
from PIL import Image

from sonocad.cohort import Case, Task
from sonocad.evaluation.diagnosis import Scored
from sonocad.evaluation.scoring import boxed, diagnosed
from sonocad.images import Scan, load_image
from sonocad.inference import Prediction
from sonocad.report.case_files import overlay_path
from sonocad.report.html import jpeg_url
from sonocad.report.redact import redact

SIZE = 4


@dataclass(frozen=True)
class Exhibit:
    picture: str
    code: str
    caption: str


def galleries(folder: Path, pairs: Scored, task: Task) -> dict[str, dict[str, list[Exhibit]]]:
    """For each part of the results, the cases around the median and the worst ones. `folder` holds the overlays."""

    def belief(case: Case, prediction: Prediction) -> float:
        return (prediction.probabilities or ())[task.classes.index(case.label or "")]

    def overlap(case: Case, prediction: Prediction) -> float:
        return float(box_iou(np.array([case.target_box]), np.array([prediction.box]))[0, 0]) if prediction.box else 0

    rankings: dict[str, tuple[Scored, str, Callable[[Case, Prediction], float]]] = {
        "per_image": (diagnosed(pairs), "given probability", belief),
        "outlines": ([pair for pair in pairs if pair[1].dice is not None], "Dice", lambda _, found: found.dice or 0),
        "boxes": ([pair for pair in boxed(pairs) if pair[0].target_box], "IoU", overlap),
    }
    result = {}
    for part, (scored, measure, quality) in rankings.items():
        ranked = sorted(((quality(case, found), case) for case, found in scored), key=lambda pair: pair[0])
        middle = max(0, (len(ranked) - SIZE) // 2)
        result[part] = {
            name: [
                Exhibit(_thumbnail(folder, case), case.code, f"{case.label or 'no label'}, {measure} {value:.2f}")
                for value, case in chosen
            ]
            for name, chosen in (("Typical", ranked[middle : middle + SIZE]), ("Worst", ranked[:SIZE]))
            if chosen
        }
    return result


def _thumbnail(folder: Path, case: Case) -> str:
    if (path := folder / overlay_path(case)).is_file():
        with Image.open(path) as file:
            image = file.copy()
    else:
        image = redacted_picture(load_image(case.image, case.frame))
    image.thumbnail((720, 400))
    return jpeg_url(image)


def redacted_picture(scan: Scan) -> Image.Image:
    pixels = redact(scan.display(), region=scan.header.region)
    return Image.fromarray(np.moveaxis(pixels.repeat(3 // len(pixels), axis=0), 0, -1))
