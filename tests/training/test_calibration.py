from pathlib import Path

import numpy as np
import pytest

from sonocad.cohort import Case
from sonocad.inference import Prediction
from sonocad.networks import Model
from sonocad.training.calibration import calibrate_final


def choices(backbone, score=0.1):
    return {"chosen": {"network": backbone}, "tried": {"inner accuracy": score}, "importances": {"area": score}}


def fold(backbone, seed):
    """Logits of "a" need no scaling, and those of "b" are ten times too sure."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 2, 400)
    labels = rng.random(400) < 1 / (1 + np.exp(-odds))
    pairs = [
        (Case(name="", image=Path(), where="", label=str(int(label))), Prediction(logits=[0, float(value)]))
        for label, value in zip(labels, odds * {"a": 1, "b": 10}[backbone], strict=True)
    ]
    return choices(backbone, rng.random()), pairs


@pytest.mark.parametrize(
    ("backbones", "scale", "words"),
    [("aaaaa", 1, "all folds"), ("abaab", 1, "the 3 folds"), ("abbbb", 3, "its own inner cross-validation")],
)
def test_the_final_model_is_calibrated_on_scores_of_its_own_kind(backbones, scale, words):
    model = Model()
    model.decision.scale.fill_(3)  # as its own search left it
    folds = [fold(backbone, seed) for seed, backbone in enumerate(backbones)]
    assert words in calibrate_final(model, choices("a"), folds, threshold=0.5)
    assert float(model.decision.scale) == pytest.approx(scale, rel=0.15)


@pytest.mark.parametrize(("positives", "refitted"), [(0, False), (9, False), (10, True)])
def test_an_adapted_model_is_calibrated_again_only_on_ten_scans_of_each_class(positives, refitted):
    model, (own, pairs) = Model(), fold("a", 0)
    model.decision.scale.fill_(3)
    negative, positive = ([pair for pair in pairs if pair[0].label == label] for label in "01")
    calibrate_final(model, own, [(own, negative + positive[:positives])], threshold=0.5, adapted=True)
    assert (float(model.decision.scale) != 3) == refitted
