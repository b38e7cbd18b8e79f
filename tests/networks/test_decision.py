import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from sonocad.cohort import Task
from sonocad.networks.decision import Decision, call

BINARY = Task(classes=("0", "1"), positive="1")
BREAST = Task(classes=("benign", "malignant", "normal"), positive="malignant")


def fitted(margins, labels, threshold="balanced"):
    decision = Decision(2)
    decision.fit(np.column_stack([np.zeros_like(margins), margins]), labels, task=BINARY, threshold=threshold)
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


@pytest.mark.parametrize(
    ("task", "probabilities", "called"),
    [
        (BINARY, [0.7, 0.3], "1"),
        (BINARY, [0.71, 0.29], "0"),
        (BREAST, [0.4, 0.2, 0.4], "malignant"),
        (BREAST, [0.41, 0.14, 0.45], "benign"),
        (BREAST, [0.09, 0.4, 0.51], "normal"),
        (Task(classes=("0", "1", "2")), [0.35, 0.25, 0.4], "2"),
    ],
)
def test_the_call_at_a_threshold_of_three_in_ten(task, probabilities, called):
    assert task.classes[call(np.array(probabilities), task=task, threshold=0.3)] == called


def test_a_balanced_threshold_counts_lesions_only():
    decision = Decision(3)
    decision.fit(np.zeros((100, 3)), np.repeat([0, 1, 2], [29, 9, 62]), task=BREAST, threshold="balanced")
    assert decision.threshold == 0.25


@pytest.mark.parametrize(
    ("classes", "positive", "probabilities", "ruled_out", "predicted"),
    [
        ("normal benign malignant", "malignant", [0.9, 0.08, 0.02], [0], "benign"),
        ("normal benign malignant", "malignant", [0.9, 0.06, 0.04], [0], "malignant"),
        ("normal benign malignant", "malignant", [1.0, 0.0, 0.0], [0], "malignant"),
        ("normal benign malignant", "malignant", [0.1, 0.1, 0.8], [1, 2], "normal"),
        ("normal lesion", "lesion", [0.99, 0.01], [0], "lesion"),
        ("normal lesion", "lesion", [0.01, 0.99], [1], "normal"),
        ("none a b", None, [0.8, 0.05, 0.15], [0], "b"),
    ],
)
def test_a_class_that_is_ruled_out_is_never_predicted(classes, positive, probabilities, ruled_out, predicted):
    task = Task(classes=tuple(classes.split()), positive=positive)
    assert task.classes[call(np.array(probabilities), task=task, threshold=0.3, ruled_out=ruled_out)] == predicted
