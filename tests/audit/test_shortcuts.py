from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from sonocad.audit.shortcuts import find_shortcuts
from sonocad.audit.survey import Survey
from sonocad.cohort import Case


def shortcuts(labels, *, groups=None, sites=None, machines=None, widths=None, marked=None):
    blank = [None] * len(labels)
    cases = [
        Case(name="", image=Path(), where="", label=label, site=site, extra={"scanner": machine or ""})
        for label, site, machine in zip(labels, sites or blank, machines or blank, strict=True)
    ]
    surveys = [
        Survey(shape=(300, width or 400), marks=frozenset(["calipers"] if mark else []))
        for width, mark in zip(widths or blank, marked or blank, strict=True)
    ]
    return {own.cue: own for own in find_shortcuts(cases, surveys, groups or range(len(labels)))}


def test_a_site_scores_as_the_rule_that_it_implies():
    labels = ["sick"] * 40 + ["well"] * 120
    sites = ["a"] * 32 + ["b"] * 8 + ["a"] * 12 + ["b"] * 108
    (found,) = shortcuts(labels, sites=sites).values()
    expected = balanced_accuracy_score(labels, ["sick" if site == "a" else "well" for site in sites])
    assert (found.cue, found.chance, found.clear) == ("site", 0.5, True)
    assert found.low < found.balanced_accuracy == pytest.approx(expected)


def test_each_cue_is_judged_alone():
    labels = ["a", "b", "c"] * 30
    found = shortcuts(labels, machines=labels, marked=[label == "a" for label in labels], widths=[400, 500] * 45)
    assert {cue: own.clear for cue, own in found.items()} == {"machine": True, "marks": True, "image size": False}
    assert found["marks"].balanced_accuracy == pytest.approx(2 / 3)


def test_a_size_that_only_names_the_patient_is_no_shortcut():
    rng = np.random.default_rng(0)
    for _ in range(10):
        labels, widths = rng.choice(["a", "b"], 30).repeat(8).tolist(), rng.integers(300, 900, 30).repeat(8).tolist()
        assert not shortcuts(labels, widths=widths, groups=np.arange(30).repeat(8).tolist())["image size"].clear
    assert shortcuts(labels, widths=widths)["image size"].clear


def test_too_few_groups_give_no_figure():
    assert shortcuts(["a"] * 20 + ["b"] * 4, sites=["a"] * 20 + ["b"] * 4) == {}
