"""A model's drafts of the studies, and how unsure it is of each."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.stats import entropy

from sonocad.cohort import Case
from sonocad.cohort.structures import numbered
from sonocad.errors import SonocadError
from sonocad.images import read_header
from sonocad.images.faults import reading
from sonocad.images.load import decode
from sonocad.inference import Prediction
from sonocad.integrations.monai_label.exchange import read_annotation
from sonocad.integrations.monai_label.run_lengths import to_runs
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import PREDICTIONS
from sonocad.integrations.monai_label.uncertainty import uncertainty
from sonocad.report.wording import simulation_note


@dataclass(frozen=True, kw_only=True)
class Draft:
    by: str | None = None
    runs: list[int] | None = None
    predicted: str | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    quality: float | None = None
    uncertainty: float | None = None
    warnings: Sequence[str] = ()


class Drafts:
    """Makes each draft when it is asked for, and all of them in the background, since that can take an hour."""

    def __init__(self, model: ServedModel) -> None:
        self.model = model
        self.made: dict[str, Draft] = {}
        self.scores: dict[str, float | None] = {}
        """The uncertainties. None where the model gives no answer, as when a region is missing."""
        self.cancelled = False
        self._quiet_until = 0.0
        self._thread: threading.Thread | None = None

    def get(self, case: Case) -> Draft:
        if case.name not in self.made:
            self._make(case, score=False)
        return self.made[case.name]

    def score_all(self, cases: Sequence[Case], *, wait: float = 0) -> None:
        """Start scoring, or let it go on after `give_way`. Only the first call waits."""
        self._quiet_until = 0
        if self._thread is None:
            self._thread = threading.Thread(target=self._score, args=(cases,))
            self._thread.start()
            self._thread.join(wait)

    def give_way(self, seconds: float) -> None:
        """Pause the scoring, since a reader is waiting for the processor."""
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)

    def _score(self, cases: Sequence[Case]) -> None:
        for case in cases:
            while time.monotonic() < self._quiet_until and threading.main_thread().is_alive():
                time.sleep(0.2)
            if self.cancelled or not threading.main_thread().is_alive():
                return
            if case.name not in self.scores:
                self._make(case, score=True)

    def _make(self, case: Case, *, score: bool) -> None:
        model = self.model
        try:
            prediction, mask = model.predict(case)
            # Without probabilities, a score may take a second prediction.
            score = score or bool(prediction.probabilities)
            doubt = uncertainty(model, case, (prediction, mask)) if score else None
        except SonocadError as error:
            self.made[case.name], self.scores[case.name] = Draft(warnings=[f"There is no draft. {error}"]), None
            return
        if mask is None and model.draws:
            mask = filled_box(case, prediction)
        warnings = [
            simulation_note(model=model.task.simulated, scan=False) and "The model was trained on simulated scans.",
            prediction.unfamiliar and "This scan seems to be from a scanner that the model has not seen.",
            prediction.error,
        ]
        self.made[case.name] = Draft(
            by=model.folder.name,
            # A failed outline is no finding that there is no lesion.
            runs=None if mask is None or prediction.error else to_runs(mask),
            predicted=prediction.predicted,
            probabilities=dict(zip(model.classes, prediction.probabilities or (), strict=False)),
            quality=prediction.quality,
            uncertainty=doubt,
            warnings=[text for text in warnings if isinstance(text, str)],
        )
        if score:
            self.scores[case.name] = doubt


def filled_box(case: Case, prediction: Prediction) -> np.ndarray:
    """Draw a detection as a mask, which a viewer can correct. Training takes the box back from it."""
    mask = np.zeros(read_header(case.image).shape, bool)
    x0, y0, x1, y1 = prediction.box or (0, 0, 0, 0)
    mask[y0:y1, x0:x1] = True
    return mask


def stored_scores(row: Case) -> Draft:
    """Read a row of predictions.csv as a draft, without opening its mask."""
    numbers = {}
    for column, text in row.extra.items():
        with suppress(ValueError):
            numbers[column] = float(text)
    probabilities = {name[2:]: p for name, p in numbers.items() if name.startswith("p_") and 0 <= p <= 1}
    shares = list(probabilities.values())
    return Draft(
        by=PREDICTIONS,
        predicted=row.extra.get("predicted"),
        probabilities=probabilities,
        quality=numbers.get("quality"),
        uncertainty=float(entropy(shares, base=len(shares))) if len(shares) > 1 and any(shares) else None,
        warnings=[row.extra["error"]] if "error" in row.extra else [],
    )


def stored_draft(row: Case, structures: Sequence[str], *, volumes: bool) -> Draft:
    """Read a row of predictions.csv as a draft, with its mask."""
    draft = stored_scores(row)
    if draft.warnings or not (row.masks or row.box):
        return draft
    if not row.masks:
        return replace(draft, runs=to_runs(filled_box(row, Prediction(box=row.box))))
    try:
        with reading(row.masks[0]):
            is_numbered = 0 < decode(row.masks[0]).pixels.max() < 255
        if is_numbered and not structures:
            return replace(draft, warnings=["The draft has several structures. Name each, in order, with --structure."])
        mask = read_annotation(replace(row, mask_value=numbered(structures) if is_numbered else None), volumes=volumes)
    except SonocadError as error:
        return replace(draft, warnings=[f"There is no draft. {error}"])
    return replace(draft, runs=to_runs(mask))
