from pathlib import Path

import numpy as np
import pytest
import torch
from monai.metrics import HausdorffDistanceMetric
from sklearn import metrics as reference

from sonocad.cohort import Case, Task
from sonocad.evaluation.outlines import score_outline
from sonocad.evaluation.scoring import counted_classes, score
from sonocad.inference import Prediction

BREAST = Task(classes=("benign", "malignant", "normal"), positive="malignant")


def scored(task, rows):
    """Rows of (patient, label, probabilities, predicted area, Dice)."""
    patients = [row[0] for row in rows]
    cases = [
        Case(name="", image=Path(), where="", patient=patient, label=label, group=patients.index(patient))
        for patient, label, *_ in rows
    ]
    for case, row in zip(cases, rows, strict=True):
        case.dotted, case.mask_box = row[3] is not None, None if row[4] is None else (0, 0, 1, 1)
    predictions = [
        Prediction(probabilities=p, threshold=0.5, mask_area=area, dice=dice, baseline_dice=dice and 0.1)
        for *_, p, area, dice in rows
    ]
    return score(cases, predictions, task)


def values(block):
    return {name: figure["value"] for name, figure in block["figures"].items()}


def test_the_breast_rules():
    result = scored(
        BREAST,
        [
            ("a", "malignant", [0.1, 0.8, 0.1], 9, 0.9),
            ("b", "malignant", [0.01, 0.09, 0.9], 9, 0.5),  # called normal: a miss, but with a high score
            ("c", "malignant", [0.2, 0.7, 0.1], 0, 0.0),  # nothing outlined: a miss
            ("d", "benign", [0.6, 0.3, 0.1], 9, 0.6),
            ("e", "normal", [0.001, 0.099, 0.9], 4, None),  # would outscore the cancers if it counted
            ("f", "normal", [0.1, 0.1, 0.8], 0, None),
        ],
    )
    figures = values(result["per_image"])
    assert (figures["auc"], result["per_image"]["figures"]["auc"]["n"]) == (1, 4)
    assert (figures["sensitivity"], figures["accuracy"]) == pytest.approx((1 / 3, 4 / 6))
    assert figures["lesion_accuracy"] == 2 / 4
    assert result["per_image"]["figures"]["accuracy"]["baseline"] == 0.5
    assert result["per_image"]["confusion"] == [[1, 0, 0], [0, 1, 2], [0, 0, 2]]
    assert (figures["f1"], figures["balanced_accuracy"]) == pytest.approx((1 / 2, 7 / 9))
    assert values(result["outlines"]) == pytest.approx({"lesion_dice": 0.5, "marked_without_lesion": 0.5})


def test_a_patients_images_are_averaged_within_a_label():
    rows = [("a", "1", 0.9), ("a", "1", 0.3), ("a", "0", 0.2), ("b", "0", 0.4), ("b", "0", 0.8)]
    result = scored(
        Task(classes=("0", "1"), positive="1"), [(*row[:2], [1 - row[2], row[2]], None, None) for row in rows]
    )
    assert result["per_image"]["confusion"] == [[2, 1], [1, 1]]
    assert result["per_patient"]["confusion"] == [[1, 1], [0, 1]]
    assert (values(result["per_patient"])["ppv"], values(result["per_patient"])["npv"]) == (0.5, 1)


def test_without_identifiers_nothing_is_called_patient_level():
    result = scored(BREAST, [(None, "benign", [1, 0, 0], None, None)])
    assert (result["grouped_by"], result["patients"], "per_patient" in result) == ("image", None, False)
    assert values(result["per_image"])["auc"] is None


def test_the_outline_baseline_is_a_centred_ellipse():
    everything, prediction = np.ones((300, 500), bool), Prediction()
    score_outline(prediction, everything, everything)
    assert (prediction.dice, prediction.baseline_dice) == pytest.approx((1, 2 / (1 + 16 / np.pi)), abs=0.005)


def test_a_model_that_was_given_a_region_has_to_beat_an_ellipse_in_it():
    inside, prediction = np.pad(np.ones((200, 300), bool), ((90, 10), (20, 180))), Prediction()
    score_outline(prediction, inside, inside, roi=(20, 90, 320, 290))
    assert prediction.baseline_dice == pytest.approx(2 / (1 + 16 / np.pi), abs=0.005)


def test_hd95_is_monais_and_follows_the_spacing():
    mask, prediction = np.pad(np.ones((30, 40), bool), 20), Prediction()
    moved = np.roll(mask, 6, axis=0)
    score_outline(prediction, moved, mask, spacing=(0.5, 3))
    expected = HausdorffDistanceMetric(True, percentile=95)(*torch.tensor(np.stack([moved, mask]))[:, None, None])
    assert (prediction.hd95["px"][0], prediction.hd95["mm"][0]) == (6, 3) == (expected, expected / 2)


def test_the_figures_of_two_classes_equal_scikit_learns():
    rng = np.random.default_rng(0)
    positive = rng.random(80) < 0.4
    p = (0.3 * positive + 0.7 * rng.random(80)).round(2)
    rows = [(str(i), str(int(positive[i])), [1 - p[i], p[i]], None, None) for i in range(80)]
    called = p >= 0.5
    assert values(scored(Task(classes=("0", "1"), positive="1"), rows)["per_image"]) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(positive, called),
            "balanced_accuracy": reference.balanced_accuracy_score(positive, called),
            "auc": reference.roc_auc_score(positive, p),
            "sensitivity": reference.recall_score(positive, called),
            "specificity": reference.recall_score(~positive, ~called),
            "ppv": reference.precision_score(positive, called),
            "npv": reference.precision_score(~positive, ~called),
            "f1": reference.f1_score(positive, called),
            "brier": reference.brier_score_loss(positive, p),
        }
    )


def test_the_figures_of_grades_equal_scikit_learns():
    rng = np.random.default_rng(0)
    grades = np.arange(60) % 4
    p = rng.dirichlet(np.ones(4), 60) * 0.7 + 0.3 * np.eye(4)[grades]
    rows = [(str(i), str(grades[i]), list(p[i]), None, None) for i in range(60)]
    figures = values(scored(Task(classes=tuple("0123")), rows)["per_image"])
    assert figures["macro_auc"] == pytest.approx(reference.roc_auc_score(grades, p, multi_class="ovr"))
    assert figures["brier"] == pytest.approx(reference.brier_score_loss(grades, p, scale_by_half=True))


def test_a_faultless_figure_proves_no_more_than_its_rarest_class_and_one_patient_has_no_interval():
    rows = [(str(i), str(int(i < 3)), [float(i >= 3), float(i < 3)], None, None) for i in range(103)]
    figures = scored(Task(classes=("0", "1"), positive="1"), rows)["per_image"]["figures"]
    assert figures["sensitivity"]["low"] == pytest.approx(3 / (3 + 1.96**2), abs=1e-4)
    assert all(0.55 < figures[name]["low"] < 0.8 for name in ("balanced_accuracy", "f1", "auc"))
    assert {figures[name]["high"] for name in ("sensitivity", "balanced_accuracy", "f1", "auc")} == {1}
    alone = scored(BREAST, [("a", "benign", [1, 0, 0], 9, dice) for dice in (0.3, 0.7)])
    assert alone["outlines"]["figures"]["lesion_dice"]["low"] is None


@pytest.mark.parametrize(("region", "error", "hit"), [(None, None, 0), ("scan area", None, 1), ("roi", "flooded", 0)])
def test_an_empty_outline_is_a_miss_only_where_the_diagnosis_rests_on_it(region, error, hit):
    case = Case(name="", image=Path(), where="", label="malignant")
    prediction = Prediction(probabilities=[0, 1, 0], mask_area=0, region=region, error=error)
    assert values(score([case], [prediction], BREAST)["per_image"])["sensitivity"] == hit


def test_every_figure_follows_from_the_counted_classes():
    """Ten cancers: five failures, one without an outline, four found. Ten benign: one failure, one unreadable."""
    cancer, benign = {"probabilities": [0.1, 0.9], "mask_area": 9}, {"probabilities": [0.8, 0.2], "mask_area": 9}
    failure = {"error": "failed", "missing": ["probabilities"]}
    rows = [failure] * 5 + [cancer | {"mask_area": 0}] + [cancer] * 4 + [failure, {"error": "unreadable"}]
    predictions = [Prediction(**row) for row in rows + [benign] * 8]
    task = Task(classes=("benign", "malignant"), positive="malignant")
    cases = [
        Case(name="", image=Path(), where="", label=task.classes[n < 10], code=str(n), patient=str(n), group=n)
        for n in range(20)
    ]
    for case in cases:
        case.site = "AB"[case.group % 2]
    result = score(cases, predictions, task)
    assert (result["failed"], result["excluded"]) == (6, 1)
    counted = counted_classes(list(zip(cases, predictions, strict=True)), task)
    truth, predicted = [cases[int(code)].label for code in counted], list(counted.values())
    for section in result["per_image"], result["per_patient"]:
        assert section["confusion"] == reference.confusion_matrix(truth, predicted).tolist() == [[8, 1], [6, 4]]
        figures = values(section)
        assert [figures[name] for name in ("sensitivity", "specificity", "ppv", "npv", "auc")] == pytest.approx(
            [4 / 10, 8 / 9, 4 / 5, 8 / 14, 5 * 8 / 90]
        )
        assert figures["f1"] == pytest.approx(reference.f1_score(truth, predicted, pos_label="malignant"))
        assert figures["balanced_accuracy"] == pytest.approx(reference.balanced_accuracy_score(truth, predicted))
    assert [values(site)["sensitivity"] for site in result["subgroups"]["site"].values()] == [2 / 5, 2 / 5]


def test_a_failure_has_dice_0_or_is_a_false_alarm_and_counts_as_the_farthest_grade():
    cases = [
        Case(name="", image=Path(), where="", label=label, group=row, dotted=True, mask_box=box)
        for row, (label, box) in enumerate([("1", (0, 0, 5, 5)), ("0", None), ("2", (0, 0, 5, 5))])
    ]
    failed = [Prediction(error="x", missing=["boxes", "mask", "probabilities"], dice=dice) for dice in (0.0, None)]
    good = Prediction(probabilities=[0, 0, 1, 0], mask_area=9, dice=0.8, baseline_dice=0.2, grid=(9, 9))
    good.detections = [[0, 0, 5, 5, 1]]
    result = score(cases, [*failed, good], Task(classes=tuple("0123")))
    assert values(result["outlines"]) == {"lesion_dice": 0.4, "marked_without_lesion": 1}
    assert values(result["boxes"]) == pytest.approx({"average_precision": 51 / 101, "boxed_without_target": 1})
    assert np.argmax(result["per_image"]["confusion"], 1)[:3].tolist() == [3, 3, 2]


def test_a_rule_holds_for_a_patient_only_if_it_holds_for_all_their_images():
    cases = [Case(name="", image=Path(), where="", label="benign", patient=name, group=ord(name)) for name in "aabb"]
    predictions = [Prediction(probabilities=[0.2, 0.1, 0.7], ruled_out=out) for out in ([2], [2], [2], [])]
    result = score(cases, predictions, BREAST)
    assert (result["per_image"]["confusion"][0], result["per_patient"]["confusion"][0]) == ([3, 0, 1], [1, 0, 1])


def test_pooled_iou_is_that_of_all_pixels_together():
    from sklearn.metrics import jaccard_score

    masks, references = np.random.default_rng(0).random((2, 12, 8, 8)) < np.linspace(0.1, 0.9, 12)[:, None, None]
    references[0] = False
    cases = [Case(name="", image=Path(), where="", dotted=True, group=index) for index in range(12)]
    predictions = [Prediction(mask_area=int(mask.sum())) for mask in masks]
    for prediction, mask, wanted in zip(predictions, masks, references, strict=True):
        score_outline(prediction, mask, wanted)
    figure = score(cases, predictions, Task(masks=True))["outlines"]["figures"]["pooled_iou"]
    assert figure["value"] == pytest.approx(jaccard_score(references.ravel(), masks.ravel()))
    assert figure["low"] < figure["value"] < figure["high"]
