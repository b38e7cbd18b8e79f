"""Every bundle on a hospital's own files."""

import os

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from sonocad.images import load_volume
from tests.images.conftest import write_dicom, write_series
from tests.integrations.dicom.readers import errors, report, seg_masks
from tests.support import answers, movable_rows, read_rows, sonocad, write_rows

__all__ = ["write_dicom", "write_series"]


def test_broken_files_cost_their_rows_and_odd_ones_none(trained, tmp_path):
    good = movable_rows(trained.unseen)[0]
    scan = np.asarray(Image.open(good["image"]))
    dot = np.zeros_like(scan)
    dot[5, 7] = 255
    broken = {"one": scan[:1, :1], "line": scan[:1], "black": 0 * scan, "white": scan | 255, "cut": scan}
    odd = {"least": scan[30:46, 40:56], "strip": np.tile(scan[30:46], 8), "dot": dot, "two_levels": scan & 128}
    rows = []
    for name, pixels in (broken | odd).items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
        rows.append({"image": f"{name}.png", "roi": f"0 0 {pixels.shape[1]} {pixels.shape[0]}"})
    os.truncate(tmp_path / "cut.png", 999)
    table = write_rows(tmp_path / "new.csv", [*rows, {key: good[key] for key in ("image", "roi")}])
    sonocad("predict", trained.run, table, "-o", tmp_path / "out", status=1)
    *said, last = read_rows(tmp_path / "out" / "predictions.csv")
    for row, cause in zip(said, ("only 1 x 1", "is only", "blank", "blank", "cut short"), strict=False):
        assert cause in row["error"]
        assert row["predicted"] == row["mask"] == ""
    assert [row["error"] for row in said[len(broken) :] if "Error" in row["error"]] == []
    assert (last["error"], bool(last["predicted"])) == ("", True)


def test_dicom_gets_the_answer_of_its_png_and_gives_it_as_dicom(trained, write_dicom, write_series, tmp_path):
    first = movable_rows(trained.unseen)[0]
    scan = np.asarray(Image.open(first["image"]))
    images = [
        first["image"],
        write_dicom(tmp_path / "still", 255 - scan, space="MONOCHROME1"),
        write_dicom(tmp_path / "cine", np.stack([scan] * 2), SOPClassUID=uid.UltrasoundMultiFrameImageStorage),
        write_series(tmp_path / "series", np.stack([scan] * 3)),
    ]
    table, out = write_rows(tmp_path / "new.csv", [{"image": i, "roi": first["roi"]} for i in images]), tmp_path / "out"
    sonocad("predict", trained.run, table, "-o", out, "--dicom")
    rows = read_rows(out / "predictions.csv")
    assert [row["error"] for row in rows] == [""] * len(rows)
    for own in rows[1:2], rows[2:4], rows[4:]:
        assert errors(*(out / own[0][kind] for kind in ("dicom_seg", "dicom_sr") if own[0].get(kind))) == []
        said = report(out / own[0]["dicom_sr"])
        assert said["Diagnosis"]["Diagnosis"] == own[0]["predicted"]
        assert said["Diagnosis"][f"Probability of {own[0]['predicted']}"] == pytest.approx(
            float(own[0][f"p_{own[0]['predicted']}"]), abs=1e-5
        )
        assert ("Detection" in said) == bool(own[0]["box"])
        if own[0]["mask"]:
            masks = np.concatenate([load_volume(out / row["mask"]).pixels[0] > 0 for row in own])
            np.testing.assert_array_equal(seg_masks(out / own[0]["dicom_seg"], tmp_path), masks)
    write_rows(out / "predictions.csv", rows[:4])
    png, *twins = answers(out)
    assert twins == [png] * 3
