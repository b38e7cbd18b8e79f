"""The ready models. They are also stored runs of format 1, which every later version has to open."""

import monai.bundle
import numpy as np
import pytest
from PIL import Image

from sonocad.bundle.locate import READY
from tests.support import assert_same_weights, movable_rows, read_json, read_rows, sonocad, weights, write_rows

NAMES = ["breast-lesion", "outline", "sjogren-grade"]


@pytest.mark.parametrize("name", NAMES)
def test_it_is_small_credits_its_data_and_loads_whole_under_monai(name):
    assert sum(file.stat().st_size for file in (READY / name).rglob("*")) < 1e7
    assert "doi:" in (READY / name / "docs" / "README.md").read_text(encoding="utf-8")
    assert read_json(READY / name / "trained_on.json")["patients"] == []
    assert_same_weights(monai.bundle.load(name, bundle_dir=READY, device="cpu").state_dict(), weights(READY / name))


def test_breast_lesion_outlines_scans_of_another_hospital(shared_data, tmp_path):
    rows = movable_rows(shared_data / "breast_usg" / "cases.csv")
    table = write_rows(tmp_path / "cases.csv", [row for row in rows if "|" not in row["mask"]][:12])
    sonocad("evaluate", "breast-lesion", table, "-o", tmp_path / "out")
    assert read_json(tmp_path / "out" / "metrics.json")["outlines"]["figures"]["lesion_dice"]["value"] > 0.6


def test_breast_lesion_flags_another_organ_and_refuses_its_own_training_scans(shared_data, tmp_path):
    sonocad("predict", "breast-lesion", shared_data / "dicom" / "examples_palette.dcm", "-o", tmp_path / "out")
    (row,) = read_rows(tmp_path / "out" / "predictions.csv")
    assert (row["unfamiliar"], row["predicted"] == "normal") == ("1", False)
    assert float(row["diameter_mm"]) > 0
    first, second = movable_rows(shared_data / "busi" / "cases.csv")[:2]
    Image.open(second["image"]).resize((400, 330)).save(tmp_path / "copy.jpg")
    table = write_rows(tmp_path / "busi.csv", [first, second | {"image": "copy.jpg", "mask": ""}])
    refusal = sonocad("evaluate", "breast-lesion", table, "-o", tmp_path / "busi", status=2)
    assert "was trained on 1 of" in refusal and "near-duplicates of 1 of" in refusal


def test_sjogren_grade_remembers_its_training_grades(shared_data, tmp_path):
    rows = read_rows(shared_data / "harmonicss" / "cases.csv")[::25]
    sonocad("predict", "sjogren-grade", *(shared_data / "harmonicss" / row["image"] for row in rows), "-o", tmp_path)
    grades = [int(row["predicted"]) for row in read_rows(tmp_path / "predictions.csv")]
    assert np.abs(np.subtract(grades, [int(row["devita"]) for row in rows])).mean() < 0.4
