import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from sonocad.heads import Logistic
from sonocad.studies.generalist.regression import fit_update, update_logistic


@pytest.fixture
def cases():
    rng = np.random.default_rng(0)
    rows = rng.normal(3, 2, (200, 3))
    labels = rows @ [1, -0.5, 0] - 1.5 + rng.logistic(size=200) > 0
    return torch.from_numpy(rows).float(), torch.from_numpy(labels).float()


def test_from_nothing_and_under_a_wide_prior_it_is_logistic_regression(cases):
    update_logistic(head := Logistic(3, 2), *cases, spread=1e3)
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(*cases).predict_proba(cases[0])
    assert head(cases[0]).exp().numpy() == pytest.approx(expected, abs=2e-3)


def test_a_few_contrary_cases_do_not_overturn_a_head(cases):
    rows, labels = cases
    (head := Logistic(3, 2)).fit(rows, labels)
    before = head(rows)[:, 1]
    update_logistic(head, rows[:6], 1 - labels[:6], spread=0.25)
    assert not torch.equal(head(rows)[:, 1], before)
    assert np.corrcoef(head(rows)[:, 1], before)[0, 1] > 0.98


def test_a_head_that_points_the_wrong_way_gets_no_weight():
    truth = torch.eye(2).repeat(5, 1)
    assert fit_update(torch.zeros(10, 2), -truth[..., None], truth, spread=np.ones(1), positive=1).item() == 0
