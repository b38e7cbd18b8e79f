import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_dice
from sklearn import metrics as reference

from sonocad.contour.shapes import dice
from sonocad.evaluation import metrics


@given(st.integers(0, 10_000))
def test_weighted_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, predicted = np.r_[0:4, rng.integers(0, 4, 36)], rng.integers(0, 4, 40)
    scores, weights = rng.integers(0, 8, 40) / 8, rng.integers(1, 4, (1, 40)).astype(float)
    options = {"sample_weight": weights[0]}
    matrix, among = metrics.confusion(weights, truth, predicted, 4), truth > 0
    assert np.array_equal(matrix[0], reference.confusion_matrix(truth, predicted, **options))
    assert metrics.balanced_accuracy(matrix) == pytest.approx(
        reference.balanced_accuracy_score(truth, predicted, **options)
    )
    macro = options | {"average": "macro", "zero_division": 0}
    assert metrics.macro_precision(matrix) == pytest.approx(reference.precision_score(truth, predicted, **macro))
    assert metrics.macro_f1(matrix) == pytest.approx(reference.f1_score(truth, predicted, **macro))
    assert metrics.f1(weights, truth == 2, predicted == 2) == pytest.approx(
        reference.f1_score(truth == 2, predicted == 2, **options)
    )
    assert metrics.median(weights, scores) == np.median(np.repeat(scores, weights[0].astype(int)))
    kappa = reference.cohen_kappa_score(truth, predicted, weights="quadratic", **options)
    assert metrics.quadratic_kappa(matrix, np.arange(4)) == pytest.approx(kappa)
    auc = reference.roc_auc_score(truth[among] == 3, scores[among], sample_weight=weights[0, among])
    assert metrics.auc(weights, scores, truth == 3, among) == pytest.approx(auc)


def test_dice_equals_monais():
    masks = np.random.default_rng(0).random((2, 1, 1, 9, 13)) > 0.6
    assert dice(*masks) == pytest.approx(compute_dice(*torch.tensor(masks)).item())
