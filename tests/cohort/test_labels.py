from pathlib import Path

import pytest

from sonocad.cohort import Case, define_task
from sonocad.errors import Refusal


def task(labels, positive=None, normal=None):
    return define_task(
        [Case(name="", image=Path(), where="", label=name) for name in labels.split()], positive=positive, normal=normal
    )


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ("0 1", "1"),
        ("0 3", "3"),
        ("Yes No", "Yes"),
        ("healthy sjogren", "sjogren"),
        ("benign malignant normal", "malignant"),
        ("0 1 2 3", None),
        ("cyst node vessel", None),
    ],
)
def test_the_obvious_positive_class(labels, positive):
    assert task(labels).positive == positive


@pytest.mark.parametrize("labels", ["glioma meningioma", "1 3", "benign normal"])
def test_an_unclear_pair_needs_the_option(labels):
    with pytest.raises(Refusal, match="--positive"):
        task(labels)
    assert task(labels, labels.split()[0].upper()).positive_index == 0


def test_grades_sort_as_numbers():
    assert task("10 2 1").classes == ("1", "2", "10")
    assert task("10 2 1").ordered
    assert not task("a b c").ordered


def test_one_class_and_an_unknown_positive_are_refused():
    with pytest.raises(Refusal, match="two classes or more"):
        task("a a")
    with pytest.raises(Refusal, match=r"'c' is not a class. The classes are: a, b"):
        task("a b", "c")


@pytest.mark.parametrize(
    ("labels", "given", "normal", "left_out_of_scores", "positive"),
    [
        ("benign malignant Normal", None, "Normal", 2, "malignant"),
        ("healthy sjogren", None, "healthy", None, "sjogren"),
        ("0 1 2", None, None, None, None),
        ("benign malignant o.B.", "o.B.", "o.B.", 2, "malignant"),
        ("gesund krank", "gesund", "gesund", None, "krank"),
    ],
)
def test_the_normal_class(labels, given, normal, left_out_of_scores, positive):
    found = task(labels, normal=given)
    assert (found.normal, found.normal_index, found.positive) == (normal, left_out_of_scores, positive)


def test_the_normal_class_is_not_the_positive_one():
    with pytest.raises(Refusal, match="both the positive and the normal"):
        task("a b c", "a", normal="a")
