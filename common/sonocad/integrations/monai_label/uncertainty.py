"""How unsure a model is of a study."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import entropy

from sonocad.cohort import Case
from sonocad.images import load_image
from sonocad.inference import Prediction
from sonocad.integrations.monai_label.served import ServedModel


def uncertainty(model: ServedModel, case: Case, answer: tuple[Prediction, np.ndarray | None] | None = None) -> float:
    """Give the entropy of the diagnosis or, without one, of the best detection, from 0 to 1.

    One minus the outline's predicted Dice takes its place where that is larger. For a model that only outlines and
    predicts no Dice, it is one minus the Dice between its mask and its mask of the mirror image.
    """
    prediction, mask = answer or model.predict(case)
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
