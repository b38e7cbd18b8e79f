"""The ready models. All public scans are among their training scans, so these tests say nothing of their accuracy."""

import re

import monai.bundle
import numpy as np
import pytest
from PIL import Image
from skimage import data

from sonocad.bundle.locate import READY
from tests.support import (
    assert_same_weights,
    movable_rows,
    read_json,
    read_mask,
    read_rows,
    sonocad,
    weights,
    write_rows,
)

NAMES = ["breast-lesion", "outline", "ovarian-tumor", "sjogren-grade", "thyroid-nodule"]


@pytest.mark.parametrize("name", NAMES)
def test_it_is_small_credits_its_data_and_loads_whole_under_monai(name):
    assert sum(file.stat().st_size for file in (READY / name).rglob("*")) < 1.2e7
    assert re.search("doi:|arXiv:", (READY / name / "docs" / "README.md").read_text(encoding="utf-8"))
    assert read_json(READY / name / "trained_on.json")["patients"] == []
    assert_same_weights(monai.bundle.load(name, bundle_dir=READY, device="cpu").state_dict(), weights(READY / name))


@pytest.mark.parametrize(
    ("name", "cohort"), [("breast-lesion", "breast_usg"), ("thyroid-nodule", "ddti"), ("ovarian-tumor", "mmotu")]
)
def test_it_outlines_its_own_organ_and_gives_no_answer_for_another_or_a_photograph(name, cohort, shared_data, tmp_path):
    rows = [row for row in movable_rows(shared_data / cohort / "cases.csv") if "|" not in row["mask"]][:4]
    Image.fromarray(data.retina()[::3, ::3]).save(photograph := tmp_path / "retina.png")
    others = shared_data / "hc18" / "images" / "000_HC.jpg", photograph
    sonocad("predict", name, *(row["image"] for row in rows), *others, "-o", tmp_path / "out", status=1)
    *own, head, retina = read_rows(tmp_path / "out" / "predictions.csv")
    masks = [(read_mask(tmp_path / "out" / a["mask"]), read_mask(b["mask"])) for a, b in zip(own, rows, strict=True)]
    assert np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]) > 0.6
    assert all(0 < float(row["quality"]) < 1 for row in own)
    for row in head, retina:
        assert "check_scope" in row["error"] and not row.get("predicted") and not row["mask"]


def test_breast_lesion_recognises_its_training_scans_and_their_copies(shared_data, tmp_path):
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
