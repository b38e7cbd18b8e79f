import numpy as np
import pytest
import sklearn
import torch
from packaging.version import Version
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from sonocad.heads import Classifier, Selection
from sonocad.heads.lasso import lasso_path

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(90, 12)) + RNG.normal(size=(90, 1)) / 2
SCORES = 2 * FEATURES[:, 3] - 2 * FEATURES[:, 7] + RNG.normal(size=90)


@pytest.mark.parametrize("cuts", [[0.5], [-1, 1]])
def test_it_finds_scikit_learns_optimum(cuts):
    classes = np.digitize(SCORES, cuts)
    *_, (weights, bias) = lasso_path(FEATURES, np.eye(len(cuts) + 1)[classes], np.array([0.1, 0.03]), tolerance=1e-8)
    l1 = {"l1_ratio": 1} if Version(sklearn.__version__) >= Version("1.8") else {"penalty": "l1"}
    expected = LogisticRegression(C=1 / (0.03 * 90), solver="saga", tol=1e-10, max_iter=9999, random_state=0, **l1)
    expected.fit(FEATURES, classes)
    np.testing.assert_allclose(weights[:, -len(expected.coef_) :], expected.coef_.T, atol=1e-6)
    np.testing.assert_allclose(softmax(FEATURES @ weights + bias, axis=1), expected.predict_proba(FEATURES), atol=1e-6)


def test_as_selector_and_classifier_it_keeps_the_telling_features_whatever_their_units():
    rows, labels = torch.tensor(FEATURES * np.geomspace(1e-9, 1e9, 12)), torch.tensor(SCORES > 0).long()
    rows[:, 0] = 5
    selection = Selection()
    selection.fit(rows, labels, "lasso")
    assert set(selection.columns[:2].tolist()) == {3, 7} and 0 not in selection.columns
    classifier = Classifier(2).fit(rows, labels, "lasso", groups=np.arange(90), seed=0)
    assert set(classifier.logistic.weights[:, 1].nonzero().ravel().tolist()) == set(selection.columns.tolist())
    assert (classifier(rows).argmax(1) == labels).double().mean() > 0.85
