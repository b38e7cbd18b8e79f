"""Each case's mask and overlay, named by its code."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sonocad.cohort import Case, Task
from sonocad.evaluation import score_outline
from sonocad.evaluation.size import lesion_size
from sonocad.images import load_image, write_mask
from sonocad.inference import Prediction
from sonocad.report.overlay import draw_overlay
from sonocad.report.redact import redact
from sonocad.report.wording import simulation_note
from sonocad.transforms import reference_mask


def mask_path(case: Case) -> Path:
    return Path("masks", f"{case.code}.png")


def overlay_path(case: Case) -> Path:
    return Path("overlays", f"{case.code}.png")


class CaseFiles:
    """Writes the files of each prediction as it is made. With `score`, it also measures Dice while it has the mask."""

    def __init__(self, folder: Path, task: Task, *, score: bool) -> None:
        self.folder = folder
        self.task = task
        self.score = score

    def __call__(self, case: Case, prediction: Prediction, maps: Mapping[str, np.ndarray]) -> None:
        if not maps and prediction.detections is None:
            return
        mask = maps["mask"] > 0 if "mask" in maps else None
        scan = load_image(case.image, case.frame)
        note = simulation_note(model=self.task.simulated, scan=case.simulated)
        reference = reference_mask(case, scan) if self.score and case.has_mask and mask is not None else None
        if mask is not None:
            (self.folder / mask_path(case)).parent.mkdir(parents=True, exist_ok=True)
            write_mask(self.folder / mask_path(case), mask, simulated=bool(note))
            if (spacing := (case.spacing_mm,) * 2 if case.spacing_mm else scan.spacing) and mask.any():
                prediction.diameter_mm, prediction.area_mm2 = lesion_size(mask, spacing)
            if reference is not None:
                score_outline(prediction, mask, reference)
        caption = [case.code]
        if prediction.probabilities and prediction.predicted:
            probability = prediction.probabilities[self.task.classes.index(prediction.predicted)]
            caption.append(f"{prediction.predicted} (p = {probability:.2f})")
        size = f", {prediction.diameter_mm:.1f} mm" if prediction.diameter_mm else ""
        undetected = prediction.detections is not None and prediction.box is None
        notes = [note, "unlike the training scans" if prediction.unfamiliar else "", "no detection" * undetected]
        source = f", from the {prediction.region}" if prediction.region else ""
        overlay = draw_overlay(
            redact(scan.display(), region=scan.header.region),
            mask=mask,
            reference=reference,
            box=prediction.box,
            box_score=prediction.box_score,
            reference_box=case.target_box if self.score and prediction.detections is not None else None,
            heat=maps.get("heat"),
            caption=": ".join(caption) + size + source,
            note="; ".join(filter(None, notes)),
        )
        (self.folder / overlay_path(case)).parent.mkdir(parents=True, exist_ok=True)
        overlay.save(self.folder / overlay_path(case), compress_level=1)
