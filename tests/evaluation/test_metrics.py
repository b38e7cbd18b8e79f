import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_dice
from scipy import stats
from sklearn import metrics as reference

from sonocad.contour.shapes import dice
from sonocad.evaluation import metrics
from sonocad.evaluation.bootstrap import Bootstrap


@given(st.integers(0, 10_000))
def test_weighted_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth, called = np.r_[0:4, rng.integers(0, 4, 36)], rng.integers(0, 4, 40)
    scores, weights = rng.integers(0, 8, 40) / 8, rng.integers(1, 4, (1, 40)).astype(float)
    options = {"sample_weight": weights[0]}
    matrix, among = metrics.confusion(weights, truth, called, 4), truth > 0
    assert np.array_equal(matrix[0], reference.confusion_matrix(truth, called, **options))
    assert metrics.balanced_accuracy(matrix) == pytest.approx(
        reference.balanced_accuracy_score(truth, called, **options)
    )
    macro = options | {"average": "macro", "zero_division": 0}
    assert metrics.macro_precision(matrix) == pytest.approx(reference.precision_score(truth, called, **macro))
    assert metrics.macro_f1(matrix) == pytest.approx(reference.f1_score(truth, called, **macro))
    assert metrics.f1(matrix, 2) == pytest.approx(reference.f1_score(truth == 2, called == 2, **options))
    assert metrics.median(weights, scores) == np.median(np.repeat(scores, weights[0].astype(int)))
    kappa = reference.cohen_kappa_score(truth, called, weights="quadratic", **options)
    assert metrics.quadratic_kappa(matrix, np.arange(4)) == pytest.approx(kappa)
    auc = reference.roc_auc_score(truth[among] == 3, scores[among], sample_weight=weights[0, among])
    assert metrics.auc(weights, scores, truth == 3, among) == pytest.approx(auc)


def test_dice_equals_monais():
    masks = np.random.default_rng(0).random((2, 1, 1, 9, 13)) > 0.6
    assert dice(*masks) == pytest.approx(compute_dice(*torch.tensor(masks)).item())


def test_copies_of_a_patients_scan_do_not_narrow_the_interval():
    def interval(copies):
        hits = np.repeat(np.arange(400) < 280, copies)
        figure = Bootstrap(np.repeat(np.arange(400), copies)).mean(hits, np.ones(len(hits), bool), baseline=hits)
        return figure["low"], figure["high"]

    assert interval(1) == pytest.approx(np.divide(stats.binom.interval(0.95, 400, 0.7), 400), abs=0.006)
    assert interval(5) == pytest.approx(interval(1))


def test_a_faultless_cohort_gets_the_exact_binomial_interval():
    hits = np.ones(24, bool)
    figure = Bootstrap(np.arange(24) // 2).mean(hits, hits, baseline=hits)
    assert (figure["low"], figure["high"]) == pytest.approx(tuple(stats.binomtest(12, 12).proportion_ci()))
