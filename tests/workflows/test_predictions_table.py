"""What predictions.csv holds besides the model's answers."""

import pytest

from sonocad.cohort import read_cohort
from tests.support import movable_rows, read_mask, read_rows, sonocad, write_rows


def test_the_users_columns_are_kept_as_written_and_read_back(tiny_run, small_cohort, tmp_path):
    own = {"CA-125 (U/ml)": "NA", "Remark": "=1+1", "Predicted": "mine", "input_predicted": "too", "p_value": "0.50"}
    rows = [{"image": row["image"], "mask": row["mask"], "site": "Graz", **own} for row in movable_rows(small_cohort)]
    sonocad("predict", tiny_run, write_rows(tmp_path / "cases.csv", rows[:2]), "-o", tmp_path / "out")
    written = read_rows(tmp_path / "out" / "predictions.csv")[0]
    assert list(written.items())[-6:] == [
        ("site", "Graz"),
        ("CA-125 (U/ml)", "NA"),
        ("Remark", "'=1+1"),
        ("input_Predicted", "mine"),
        ("input_input_predicted", "too"),
        ("input_p_value", "0.50"),
    ]
    assert written["mask"] == "masks/case-0001.png" and "dice" not in written
    again = read_cohort(tmp_path / "out" / "predictions.csv")
    assert not again.all_problems
    assert (again.cases[0].site, again.cases[0].extra["remark"]) == ("Graz", "=1+1")


def test_each_tested_case_has_its_dice(tiny_run, small_cohort):
    for row, given in zip(read_rows(tiny_run / "predictions.csv"), movable_rows(small_cohort), strict=True):
        ours, theirs = read_mask(tiny_run / row["mask"]), read_mask(given["mask"])
        assert float(row["dice"]) == pytest.approx(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))
