from pathlib import Path

import pytest

from sonocad.cohort import Case, define_task
from sonocad.errors import Refusal


def task(labels, positive=None):
    return define_task(
        [Case(name="", image=Path(), where="", label=name) for name in labels.split()], positive=positive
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
