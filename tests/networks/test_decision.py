import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sonocad.networks.decision import Decision, call


def fitted(margins, labels, threshold="balanced"):
    decision = Decision(2)
    decision.fit(np.column_stack([np.zeros_like(margins), margins]), labels, positive=1, threshold=threshold)
    return decision


def test_with_many_cases_it_is_platt_scaling():
    rng = np.random.default_rng(0)
    margins = rng.normal(0, 4, 20_000)
    labels = (rng.random(len(margins)) < expit(0.4 * margins - 1)).astype(int)
    decision = fitted(margins, labels)
    reference = LogisticRegression(C=1e9).fit(margins[:, None], labels).predict_proba([[-3], [0], [5]])
    np.testing.assert_allclose(decision(torch.tensor([[0, -3], [0, 0], [0, 5]])), reference, atol=0.003)
    assert float(decision.threshold) == pytest.approx(labels.mean(), abs=1e-3)


def test_a_few_cases_all_called_right_do_not_make_it_certain():
    decision = fitted(np.array([-1.0, -1, 1, 1]), np.array([0, 0, 1, 1]), threshold=0.25)
    assert 0.73 < decision(torch.tensor([0, 1.0]))[1] < 0.85
    assert decision.threshold == 0.25


def test_the_threshold_applies_to_the_positive_class_of_two():
    assert call(np.array([0.7, 0.3]), positive=1, threshold=0.3) == 1
    assert call(np.array([0.7, 0.3]), positive=0, threshold=0.8) == 1
    assert call(np.array([0.4, 0.35, 0.25]), positive=1, threshold=0.3) == 0
