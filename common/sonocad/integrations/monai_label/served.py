"""A model that answers one case at a time, through its bundle's inference config."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants as hub

from sonocad.bundle import Config
from sonocad.cohort import Case
from sonocad.errors import ImageError, Refusal
from sonocad.inference import Prediction, predict_cases
from sonocad.inference.prediction import OUT_OF_SCOPE
from sonocad.networks import Model
from sonocad.progress import silent
from sonocad.report.wording import simulation_note
from sonocad.workflows.regions import find_regions, unsuitable_inputs


class ServedModel:
    """A loaded model. Without `download`, its pretrained backbone must be in the cache, and nothing is contacted."""

    def __init__(self, folder: Path, *, download: bool = False) -> None:
        self.folder = folder
        self.config = Config.load(folder, "inference")
        before, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, hub.HF_HUB_OFFLINE or not download
        try:
            self.model: Model = self.config.build()["network"]
        finally:
            hub.HF_HUB_OFFLINE = before
        self.task = self.model.task
        self.classes = self.task.classes if "probabilities" in self.model.outputs else ()
        self.segments = {name: number for number, name in enumerate(self.task.structures or ["lesion"], 1)}
        self.draws = bool(self.model.outputs & {"mask", "boxes"})
        self.takes_region = self.config.region != "none"
        self.takes_volumes = self.config.data_options().whole_volumes

    def predict(self, case: Case) -> tuple[Prediction, np.ndarray | None]:
        """Give the prediction and the mask that `sonocad predict` would give for this case. A failure is raised."""
        cases, masks = [replace(case)], []
        if self.config.region == "required" and not (case.roi or case.fault):
            raise Refusal(
                f"This model needs a region for {case.name}. Send a `box` or points, or a `roi` in cases.csv."
            )
        find_regions(cases, self.config.region)
        problems = unsuitable_inputs(self.config, self.model, cases)
        if problems:
            raise Refusal(problems)

        def keep(case: Case, prediction: Prediction, maps: Mapping[str, np.ndarray]) -> None:
            masks.append(maps["mask"].astype(np.uint8 if self.task.structures else bool) if "mask" in maps else None)

        (prediction,) = predict_cases(self.config, self.model, cases, sink=keep, progress=silent, screen=True)
        if prediction.failed:
            raise ImageError(OUT_OF_SCOPE if prediction.out_of_scope else prediction.error)
        return prediction, masks[0]

    def describe(self, case: Case, prediction: Prediction) -> dict[str, Any]:
        probabilities = dict(zip(self.classes, prediction.probabilities or (), strict=False))
        return {
            "model": self.folder.name,
            "diagnosis": prediction.predicted,
            "probabilities": probabilities,
            "rule": prediction.rule,
            # CVAT's plug-in shows the entry with the highest score. The threshold or a rule can choose another class
            # than the likeliest, so it gets the predicted class alone. Without an entry it reads `annotations`.
            "prediction": [
                {"label": name, "score": score} for name, score in probabilities.items() if name == prediction.predicted
            ],
            "annotations": [],
            "box": prediction.box,
            "box_score": prediction.box_score,
            "unfamiliar": prediction.unfamiliar,
            "quality": prediction.quality,
            "roi": case.roi if self.takes_region else None,
            "frame": case.frame,
            "error": prediction.error,
            "note": simulation_note(model=self.task.simulated, scan=case.simulated),
        }
