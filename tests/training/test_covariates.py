import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from sonocad.cohort import Cohort, Task
from sonocad.cohort.variables import Variable, covariate_problems
from sonocad.errors import Refusal
from sonocad.inference.operating_point import OperatingPoint
from sonocad.training.covariates import fit_combined, fit_logistic
from tests.paper import TWO, cases_with, simulated


def test_the_regression_equals_scikit_learns_ridge():
    random = np.random.default_rng(0)
    terms = random.normal(size=(80, 3))
    outcome = terms[:, 0] + random.logistic(size=80) > 0.5
    weights, _ = fit_logistic(np.column_stack([np.ones(80), terms]), outcome, [(0, 1e4), *[(0, 0.4)] * 3])
    reference = LogisticRegression(C=0.4**2, tol=1e-10).fit(terms, outcome)
    assert weights == pytest.approx([*reference.intercept_, *reference.coef_[0]], abs=1e-4)


def gain(seed, *, signal, held_out=150):
    """The AUC that ten covariates add on 300 new cases. The first one tells the classes apart by `signal`."""
    random = np.random.default_rng(seed)
    positive, labels, imaging = simulated(450, random)
    values = random.normal(size=(10, 450))
    values[0] += signal * positive
    columns = {f"x{index}": own.round(3) for index, own in enumerate(values)}
    cases = cases_with(labels, **columns)
    model = fit_combined(list(columns), cases[:150], cases[:held_out], imaging[:held_out], task=TWO, threshold=0.5)
    combined = model.probabilities(cases[150:], TWO, imaging[150:])
    return roc_auc_score(positive[150:], combined[:, 1]) - roc_auc_score(positive[150:], imaging[150:, 1])


def test_ten_columns_of_noise_gain_nothing_and_cost_little():
    assert -0.01 < np.mean([gain(seed, signal=0) for seed in range(20)]) <= 0


@pytest.mark.parametrize("held_out", [150, 25])
def test_a_real_covariate_adds_to_the_scan_even_beside_a_small_validation_part(held_out):
    """Two independent scores with an AUC of 0.80 each could reach 0.885 together."""
    assert np.mean([gain(seed, signal=1.2, held_out=held_out) for seed in range(5)]) > 0.04


@pytest.mark.parametrize("positive", ["c", None])
def test_normal_keeps_its_probability_and_the_other_classes_follow_a_category(positive):
    task = Task(classes=("a", "b", "c", "normal"), positive=positive)
    cases = cases_with([*"abc"] * 20, kind=["Low", "low", "high"] * 19 + ["rare", None, "unknown"])
    imaging = np.tile([0.2, 0.2, 0.2, 0.4], (60, 1))
    model = fit_combined(["Kind"], cases, cases, imaging, task=task, threshold=0.5)
    combined = model.probabilities(cases, task, imaging)
    assert combined.sum(1) == pytest.approx(1)
    assert combined[:, 3] == pytest.approx(0.4)
    assert combined[0, 2] < 0.05 and combined[2, 2] > 0.5
    assert combined[57] == pytest.approx(combined[58]) and combined[58] == pytest.approx(combined[59])
    assert "rare" not in json.dumps(asdict(model))


def test_a_skewed_number_counts_per_doubling_and_a_missing_one_as_the_mean():
    cases = cases_with("a" * 10, ca125=[8, 8, 16, 16, 16, 32, "32,0", 4096, "not available", None])
    variable = Variable.fit("CA125", cases)
    assert (variable.names, variable.means) == (["CA125, per doubling"], [5])
    assert variable.standardised(cases)[-2:].tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ([*range(19), ">500"], "row 19: `x` is '>500'"),
        ([*range(19), "1,200"], "thousands or decimals"),
        ([*range(18), "1,200", "3,5"], None),
        (["2", "3", "4a", "5"] * 5, None),
        ([f"name {row}" for row in range(20)], "20 different texts"),
        (["yes"] * 19 + ["no"], "needs two values"),
        ([None] * 20, "is not a column"),
    ],
)
def test_a_column_that_cannot_serve_is_named(cells, problem):
    cohort = Cohort(source=Path(), cases=cases_with("ab" * 10, x=cells))
    problems = list(covariate_problems(cohort, ["x"]))
    assert problem in problems[0] if problem else not problems
    assert "column of the classes" in next(covariate_problems(replace(cohort, label_column="X"), ["x"]))


@pytest.mark.parametrize("figure", ["sensitivity", "specificity"])
def test_a_threshold_meets_its_target_on_new_cases_on_average(figure):
    random, point = np.random.default_rng(0), OperatingPoint(figure, 0.9)
    thresholds = [
        point.threshold({"positive": random.random(39).tolist(), "negative": random.random(39).tolist()})
        for _ in range(500)
    ]
    reached = np.mean(thresholds) if figure == "specificity" else 1 - np.mean(thresholds)  # The scores are uniform.
    assert 0.9 <= reached < 0.915


def test_too_few_cases_give_the_safest_threshold_and_two_targets_are_refused():
    sides, point = {"positive": [0.4, 0.9], "negative": [0.1, 0.2, 0.5]}, OperatingPoint("sensitivity", 0.95)
    assert (point.rank(sides), point.threshold(sides)) == (0, pytest.approx(0.3))
    with pytest.raises(Refusal, match="one of them"):
        OperatingPoint.of({"sensitivity": 0.9, "specificity": 0.9})
