"""A model's answer for one image, for a Python caller."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from html import escape
from typing import Any

import numpy as np
from PIL import Image

from sonocad.cohort import Case, Task
from sonocad.images import load_image
from sonocad.in_memory import InMemory
from sonocad.inference import Prediction
from sonocad.report.case_files import annotate
from sonocad.report.html import jpeg_url
from sonocad.report.wording import UNFAMILIAR, simulation_note

_SIZES = "diameter_mm", "area_mm2", "circumference_mm", "volume_mm3"
_LARGEST_SHOWN = 720, 540


class Result:
    """The class, probabilities, mask and sizes of one image. A notebook shows them with the annotated scan.

    The fields of `Prediction`, such as `error`, `box`, `diameter_mm` and `unfamiliar`, are attributes too.

    Attributes:
        image: The input, as it was named.
        predicted: The class, or None if the model gives none.
        probabilities: The calibrated probability of each class.
        mask: On the image's own grid: bool, or each structure's number from 1. None if the model gives none.
        sizes: Those that are known, under the names that predictions.csv has for them.
        frames: For a cine, each frame's own result. This one then sums them up, with the key frame's mask and sizes.
    """

    def __init__(
        self,
        case: Case,
        prediction: Prediction,
        maps: Mapping[str, np.ndarray],
        task: Task,
        *,
        frames: Sequence["Result"] = (),
        pixels: InMemory | None = None,
    ) -> None:
        self._case, self._prediction, self._maps, self._task = case, prediction, maps, task
        self._pixels = pixels  # keeps an array readable for `picture`
        self.image, self.frame, self.frames = case.name, case.frame, list(frames)
        self.predicted = prediction.predicted
        self.probabilities = dict(zip(task.classes, prediction.probabilities or (), strict=False))
        self.mask = None if prediction.failed else maps.get("mask")
        targets = {f"_{name}": own for name, own in prediction.structures.items()} or {"": prediction}
        sizes = {size + suffix: getattr(own, size) for suffix, own in targets.items() for size in _SIZES}
        self.sizes = {name: float(size) for name, size in sizes.items() if size is not None}
        self.note = simulation_note(model=task.simulated, scan=case.simulated)

    def picture(self) -> Image.Image:
        """The scan with the result drawn on it, and with its text and the screen around it blacked out."""
        scan = load_image(self._case.image, self._case.frame)
        return annotate(scan, self._case, self._prediction, self._maps, self._task)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._prediction, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(field.name for field in fields(Prediction))})

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value!r}' for name, value in self._facts().items())})"

    def _repr_html_(self) -> str:
        """A notebook is passed around with its outputs, so this leaves out the file's name and hides burned-in text."""
        facts = self._facts() | ({"error": "See this result's `error`."} if self.excluded else {})
        rows = "".join(f"<tr><th>{escape(name)}</th><td>{escape(str(one))}</td></tr>" for name, one in facts.items())
        if self.failed:
            return f"<table>{rows}</table>"
        picture = self.picture()
        picture.thumbnail(_LARGEST_SHOWN)
        return f'<img src="{jpeg_url(picture)}" alt="The scan with the result"><table>{rows}</table>'

    def _facts(self) -> dict[str, Any]:
        facts = {
            "predicted": self.predicted,
            **{f"p_{name}": round(probability, 3) for name, probability in self.probabilities.items()},
            **{name: round(size, 1) for name, size in self.sizes.items()},
            "answered_by": self.answered_by,
            "frames": len(self.frames) or None,
            "rule": self.rule,
            "unfamiliar": UNFAMILIAR if self.unfamiliar else None,
            "error": self.error,
            "note": self.note,
        }
        return {name: value for name, value in facts.items() if value is not None}
