"""The Python interface gives what the commands give."""

import gc
import pickle
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sonocad
from sonocad.images import load_image
from sonocad.in_memory import InMemory, in_memory
from tests import support
from tests.support import movable_rows, read_json, read_mask, read_rows, write_rows


@pytest.fixture(scope="module")
def model(tiny_run):
    return sonocad.load(tiny_run)


@pytest.fixture(scope="module")
def scan(small_cohort):
    return movable_rows(small_cohort)[0]["image"]


def test_a_path_an_array_and_a_picture_give_the_commands_result(model, tiny_run, scan, tmp_path, monkeypatch):
    table = write_rows(tmp_path / "one.csv", [{"image": scan, "spacing_mm": 0.3}])
    support.sonocad("predict", tiny_run, table, "-o", tmp_path / "out")
    (row,) = read_rows(tmp_path / "out" / "predictions.csv")
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    picture = Image.open(scan)
    for given in scan, Path(scan), picture, np.asarray(picture), torch.tensor(np.asarray(picture.convert("L")))[None]:
        result = model.predict(given, spacing_mm=0.3)
        assert result.predicted == row["predicted"]
        assert {name: f"{p:.9g}" for name, p in result.probabilities.items()} == {
            name: row[f"p_{name}"] for name in model.classes
        }
        assert np.array_equal(result.mask, read_mask(tmp_path / "out" / row["mask"]))
        sizes = {name: float(cell) for name, cell in row.items() if "_mm" in name and name != "spacing_mm"}
        assert result.sizes == pytest.approx(sizes, abs=0.005)
        assert result.diameter_mm == result.sizes.get("diameter_mm")
    gc.collect()
    assert "data:image/jpeg" in result._repr_html_() and "simulated" in repr(result)
    assert pickle.loads(pickle.dumps(result)).probabilities == result.probabilities
    assert not list(empty.iterdir())


def test_an_array_reads_like_the_file_with_its_pixels(tmp_path):
    rng = np.random.default_rng(0)
    grey, rgb = rng.integers(0, 200, (20, 30), np.uint8), rng.integers(0, 200, (20, 30, 3), np.uint8)
    opaque = np.dstack([rgb, np.full_like(grey, 255)])
    for stored, *arrays in (
        (grey, grey, grey.astype(int), grey / 255, np.dstack([grey] * 3), grey[None]),
        (rgb, rgb, rgb.transpose(2, 0, 1), opaque, opaque / 255),
        (grey * np.uint16(257),) * 2,
        (grey * np.uint16(9),) * 2,
    ):
        Image.fromarray(stored).save(tmp_path / "scan.png")
        for array in arrays:
            held = InMemory("array", array)
            assert np.array_equal(load_image(held.path).display(), load_image(tmp_path / "scan.png").display())
    path = held.path
    del held
    assert not in_memory(path)


def test_a_picture_is_turned_as_its_file_is(model, scan, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(scan).save(tmp_path / "turned.jpg", exif=exif)
    of_file, of_picture = model.predict([tmp_path / "turned.jpg", Image.open(tmp_path / "turned.jpg")])
    assert of_picture.mask.shape == (64, 48) and of_picture.probabilities == of_file.probabilities


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.zeros((40, 40)), "is blank"),
        (np.ones((9, 40, 40)), r"shape \(9, 40, 40\)"),
        (np.full((40, 40), np.nan), "NaN"),
        (np.eye(40, dtype=bool), "type bool"),
        (np.zeros((0, 40)), "no pixels"),
        ("absent.png", "does not exist"),
    ],
)
def test_a_bad_image_raises_alone_and_costs_only_its_own_result_in_a_list(model, scan, bad, cause):
    with pytest.raises(sonocad.SonocadError, match=cause):
        model.predict(bad)
    failed, fine = model.predict([bad, scan])
    assert re.search(cause, failed.error) and (failed.predicted, failed.probabilities, failed.mask) == (None, {}, None)
    assert "absent" not in failed._repr_html_()
    assert fine.predicted and fine.error is None


def test_a_bfloat16_tensor_and_a_roi_as_a_tensor_are_read(model, scan):
    pixels, roi = np.asarray(Image.open(scan).convert("L")), (5, 5, 40, 40)
    result = model.predict(torch.tensor(pixels).bfloat16(), roi=torch.tensor(roi))
    assert result.probabilities == model.predict(pixels, roi=roi).probabilities


def test_a_covariate_that_the_model_lacks_is_refused(model, scan):
    with pytest.raises(sonocad.Refusal, match="no covariate 'age'"):
        model.predict(scan, covariates={"age": 54})


def test_a_cine_is_summed_up_and_keeps_its_frames(model, small_cohort, tmp_path):
    first, *others = (Image.open(row["image"]) for row in movable_rows(small_cohort)[:3])
    first.save(tmp_path / "cine.tif", save_all=True, append_images=others)
    cine = model.predict(tmp_path / "cine.tif")
    assert [frame.frame for frame in cine.frames] == [0, 1, 2]
    assert cine.mask.sum() == max(frame.mask.sum() for frame in cine.frames)
    assert model.predict(tmp_path / "cine.tif", frame=2).probabilities == pytest.approx(cine.frames[2].probabilities)


def test_training_on_a_data_frame_gives_the_commands_run(tiny_run, small_cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(small_cohort.parent)
    cases = pd.read_csv(small_cohort).set_index("patient")
    run = sonocad.train("gss", cases, tmp_path / "run", epochs=2, image_size=32, filters=2, fold_count=2)
    support.assert_same_weights(support.weights(run.folder), support.weights(tiny_run))
    assert run.metrics["per_image"] == read_json(tiny_run / "metrics.json")["per_image"]
    assert run.predictions["patient"].tolist() == cases.index.tolist() and "AUC" in repr(run)
    assert len(sonocad.load(run).predict(cases[:3])) == 3
    with pytest.raises(sonocad.Refusal, match=r"<DataFrame \d+>, row 0"):
        sonocad.evaluate(run, cases[:2], tmp_path / "seen")


def test_check_returns_its_findings_and_refuses_a_misspelt_option(small_cohort):
    cases = pd.DataFrame(movable_rows(small_cohort)[:4]).rename(columns={"label": "Diagnosis"})
    cases.loc[2, "image"] = "absent.png"
    findings = sonocad.check(cases, label="Diagnosis")
    assert findings.errors[0]["images"] == ["absent.png"] and ", row 2 (" in repr(findings)
    with pytest.raises(sonocad.Refusal, match="Did you mean 'label'"):
        sonocad.check(cases, lable="Diagnosis")
    with pytest.raises(sonocad.Refusal, match="type list"):
        sonocad.check([])
