import shutil

import numpy as np
import pytest
from PIL import Image

from sonocad.images import read_header
from tests.support import ROOT, answers, read_json, read_mask, read_rows, sonocad, write_rows


@pytest.fixture
def scan(small_cohort):
    return small_cohort.parent / read_rows(small_cohort)[0]["image"]


def test_a_broken_file_costs_its_row_and_equal_names_do_not_collide(tiny_run, scan, tmp_path):
    for name, size in ("a", (64, 48)), ("b", (70, 90)):
        (tmp_path / name).mkdir()
        Image.open(scan).resize(size).save(tmp_path / name / "scan.png")
    whole = (tmp_path / "a" / "scan.png").read_bytes()
    (tmp_path / "a" / "cut.png").write_bytes(whole[: len(whole) // 2])
    sonocad("predict", tiny_run, tmp_path / "a", tmp_path / "b" / "scan.png", "-o", tmp_path / "out", status=1)
    cut, *good = read_rows(tmp_path / "out" / "predictions.csv")
    assert "cut.png" in cut["error"]
    assert cut["predicted"] == cut["p_benign"] == cut["mask"] == ""
    assert [read_mask(tmp_path / "out" / row["mask"]).shape for row in good] == [(48, 64), (90, 70)]
    assert {row["note"] for row in good} == {"model trained on simulated data"}
    assert read_header(tmp_path / "out" / good[0]["mask"]).simulated


def test_the_same_picture_gives_the_same_answer_in_any_format(tiny_run, scan, tmp_path):
    picture = Image.open(scan)
    picture.convert("RGB").save(tmp_path / "rgb.bmp")
    picture.convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(tmp_path / "deep.tif")
    sonocad("predict", tiny_run, scan, tmp_path, "-o", tmp_path / "out")
    first, *others = answers(tmp_path / "out")
    assert others == [first] * 3


def test_every_frame_of_the_real_dicom_files_is_predicted(tiny_run, shared_data, tmp_path):
    sonocad("predict", tiny_run, shared_data / "dicom", "-o", tmp_path)
    rows = read_rows(tmp_path / "predictions.csv")
    assert len({row["image"] for row in rows}) == 7
    assert [row["frame"] for row in rows if "ybr" in row["image"]] == [str(frame) for frame in range(30)]
    assert all(float(row["p_benign"]) + float(row["p_malignant"]) == pytest.approx(1) for row in rows)


def test_a_bundle_without_weights_gives_the_command_that_trains_them(scan, tmp_path):
    shutil.copytree(ROOT / "bundles" / "gss" / "configs", tmp_path / "gss" / "configs")
    assert "sonocad train gss DATA" in sonocad("predict", tmp_path / "gss", scan, "-o", tmp_path / "out", status=2)


def test_a_run_is_not_an_output_folder(tiny_run, scan):
    assert "holds a training run" in sonocad("predict", tiny_run, scan, "-o", tiny_run, "--overwrite", status=2)


def test_a_run_from_a_newer_version_is_refused(tiny_run, scan, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    (run / "run.json").write_text(f'{{"format": {read_json(run / "run.json")["format"] + 1}}}')
    config = run / "configs" / "inference.json"
    config.write_text(config.read_text().replace("GssNet", "NetOfALaterVersion"))
    for command in ("predict", run, scan), ("evaluate", run, scan), ("compare", run, tiny_run), ("pack", run):
        assert "Upgrade sonocad" in sonocad(*command, "-o", tmp_path / "out", status=2)


def test_a_trained_models_own_settings_cannot_be_changed(tiny_run, scan, tmp_path):
    output = sonocad("predict", tiny_run, scan, "-o", tmp_path, "--set=scheme=two_phase_segmentation", status=2)
    assert "'scheme' belongs to the trained model" in output


def test_the_output_may_lie_above_the_scans_and_the_fold_may_say_anything(tiny_run, scan, tmp_path):
    (tmp_path / "scans").mkdir()
    shutil.copy(scan, tmp_path / "scans")
    table = write_rows(tmp_path / "new.csv", [{"image": scan, "fold": "test"}])
    sonocad("predict", tiny_run, tmp_path / "scans", table, "-o", tmp_path)
    assert len(answers(tmp_path)) == 2
