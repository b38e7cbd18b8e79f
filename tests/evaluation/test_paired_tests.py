import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar as reference_mcnemar

from sonocad.evaluation.paired_tests import delong, mcnemar


def test_delong_gives_the_published_standard_error_of_hanley_and_mcneils_ratings():
    """Their CT ratings (1982) have an AUC of 0.8932, with DeLong's interval 0.83295 to 0.95339."""
    ratings = np.repeat([*range(5), *range(5)], [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    gap = delong(np.arange(109) >= 58, ratings, np.zeros(109), np.arange(109))
    assert 0.5 + np.array([gap["value"], gap["low"], gap["high"]]) == pytest.approx(
        [0.8932, 0.83295, 0.95339], abs=5e-5
    )


def test_delong_equals_the_jackknife_of_scikit_learns_auc():
    random = np.random.default_rng(0)
    positive = np.arange(30) < 12
    first, second = (np.round(positive * gain + random.normal(size=30), 1) for gain in (1.5, 0.5))

    def gap(rows):
        return roc_auc_score(positive[rows], first[rows]) - roc_auc_score(positive[rows], second[rows])

    left_out = np.array([gap(np.arange(30) != row) for row in range(30)])
    error = np.sqrt(sum((side.sum() - 1) * left_out[side].var() for side in (positive, ~positive)))
    result = delong(positive, first, second, np.arange(30))
    assert [result["value"], result["high"] - result["value"]] == pytest.approx([gap(slice(None)), 1.959964 * error])
    copies = delong(*(np.repeat(one, 3) for one in (positive, first, second, np.arange(30))))
    assert copies == pytest.approx(result)


def test_delong_holds_its_level_when_patients_have_scans_of_both_classes():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    p_values = []
    for _ in range(300):
        positive = random.random(160) < np.repeat(random.random(40), 4)
        first, second = positive + np.repeat(random.normal(size=(2, 40)), 4, 1) + random.normal(0, 0.4, (2, 160))
        p_values.append(delong(positive, first, second, groups)["p"])
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.09


def test_equal_scores_do_not_differ_and_one_class_has_no_test():
    scores, groups = np.arange(6.0), np.arange(6)
    assert delong(scores > 2, scores, scores, groups)["p"] == 1
    assert set(delong(scores < 0, scores, scores, groups).values()) == {None}


@pytest.mark.parametrize(
    ("cells", "interval"), [((36, 12, 2, 0), (0.0569, 0.3404)), ((20, 12, 2, 16), (0.0562, 0.3292))]
)
def test_paired_shares_have_mcnemars_exact_p_and_newcombes_published_interval(cells, interval):
    first, second = np.repeat([[True, True, False, False], [True, False, True, False]], cells, axis=1)
    result = mcnemar(first, second, np.arange(50))
    assert result["p"] == pytest.approx(reference_mcnemar(np.reshape(cells, (2, 2)), exact=True).pvalue)
    assert [result["value"], result["low"], result["high"]] == pytest.approx([0.2, *interval], abs=1e-4)
    assert mcnemar(*(np.repeat(one, 4) for one in (first, second, np.arange(50))))["p"] == pytest.approx(result["p"])
