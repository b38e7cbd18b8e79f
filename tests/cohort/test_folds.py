from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonocad.cohort import Case, assign_folds, split_fold
from sonocad.errors import Refusal


def cohort(sizes, labels="ab"):
    return [
        Case(name="", image=Path(), where=f"row {group}", label=labels[group % len(labels)], group=group)
        for group, size in enumerate(sizes)
        for _ in range(size)
    ]


@given(st.lists(st.integers(1, 4), min_size=20, max_size=60), st.integers(0, 99))
def test_no_group_straddles_any_split(sizes, seed):
    cases = cohort(sizes)
    assert assign_folds(cases, seed=seed) == [0, 1, 2, 3, 4]
    for fold in range(5):
        split = split_fold(cases, fold, validation_share=0.2, seed=seed)
        parts = [{case.group for case in part} for part in (split.train, split.validation, split.test)]
        assert all(parts)
        assert sum(map(len, parts)) == len(set.union(*parts)) == len(sizes)
        assert {case.label for case in split.train} == {"a", "b"}


def test_folds_are_stratified_and_follow_the_seed():
    def folds(seed):
        assign_folds(cases := cohort([2] * 50, "aaaab"), seed=seed)
        return [(case.fold, case.label) for case in cases]

    assert Counter(folds(0)) == {(fold, label): n for fold in range(5) for label, n in (("a", 16), ("b", 4))}
    assert folds(0) == folds(0) != folds(1)


def test_given_folds_that_split_a_patient_are_refused():
    cases = cohort([1] * 4)
    for case, patient, fold in zip(cases, "pqPr", (0, 0, 1, None), strict=True):
        case.patient, case.fold = patient, fold
    with pytest.raises(Refusal, match=r"(?s)row 3: `fold` is empty.*row 2: is in fold 1.*fold 0 at row 0"):
        assign_folds(cases)


def test_a_copy_of_a_test_image_leaves_the_training_side():
    cases = cohort([2, 1, 1, 1, 1])
    for case, fold in zip(cases, (0, 1, 0, 1, 1, 1), strict=True):
        case.fold = fold
    split = split_fold(cases, 0, validation_share=0)
    assert ([case.group for case in split.train], split.copies_left_out) == ([2, 3, 4], 1)


def test_too_few_patients_and_a_class_in_one_fold_are_refused():
    with pytest.raises(Refusal, match="can fill 3 folds, not 5"):
        assign_folds(cohort([9, 9, 9]))
    assign_folds(cases := cohort([1] * 11, "ababababab?"))
    with pytest.raises(Refusal, match=r"class '\?' is in fold"):
        split_fold(cases, cases[-1].fold, validation_share=0.2)
