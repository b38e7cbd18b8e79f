"""Which studies a model is least sure of."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import entropy

from sonocad.cohort import Case
from sonocad.errors import SonocadError
from sonocad.images import load_image
from sonocad.integrations.monai_label.served import ServedModel


def uncertainty(model: ServedModel, case: Case) -> float:
    """Give the entropy of the diagnosis or, without one, of the best detection, from 0 to 1.

    One minus the outline's predicted Dice takes its place where that is larger. For a model that only outlines and
    predicts no Dice, it is one minus the Dice between its mask and its mask of the mirror image.
    """
    prediction, mask = model.predict(case)
    doubts = [] if prediction.quality is None else [1 - prediction.quality]
    if prediction.probabilities:
        doubts.append(float(entropy(prediction.probabilities, base=len(prediction.probabilities))))
    if doubts:
        return max(doubts)
    if mask is None:
        best = max((score for *_, score in prediction.detections or ()), default=0)
        return float(entropy([best, 1 - best], base=2))
    mask = mask[case.frame] if mask.ndim == 3 else mask
    other = _mirrored_mask(model, case)
    total = int(np.count_nonzero(mask) + np.count_nonzero(other))
    return 1 - 2 * int(np.count_nonzero(mask[mask == other])) / total if total else 0.0


def _mirrored_mask(model: ServedModel, case: Case) -> np.ndarray:
    picture = np.moveaxis(load_image(case.image, case.frame).display(), 0, -1).squeeze()[:, ::-1]
    width = picture.shape[1]
    roi = case.roi and (width - case.roi[2], case.roi[1], width - case.roi[0], case.roi[3])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mirrored.png")
        Image.fromarray(picture).save(path, compress_level=1)
        mirrored = replace(case, image=path, roi=roi, frame=None, box=None, masks=(), dotted=False)
        return np.asarray(model.predict(mirrored)[1])[:, ::-1]


class Ranking:
    """One model's uncertainty about each study. It is worked out in the background, since that can take an hour."""

    def __init__(self, model: ServedModel, cases: Sequence[Case]) -> None:
        self.scores: dict[str, float | None] = {}
        """None where the model gives no answer, as when a region is missing."""
        self.cancelled = False
        self._thread = threading.Thread(target=self._score, args=(model, cases))
        self._thread.start()

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _score(self, model: ServedModel, cases: Sequence[Case]) -> None:
        for case in cases:
            if self.cancelled or not threading.main_thread().is_alive():
                return
            try:
                self.scores[case.name] = uncertainty(model, case)
            except SonocadError:
                self.scores[case.name] = None
