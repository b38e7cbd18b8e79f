"""Files as they really come, through the commands."""

import errno
import itertools
import os
import re
import shutil
import sys
import time
from functools import partial
from pathlib import Path
from pydoc import locate

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from pydicom import uid

from sonocad.cohort import simulate_cohort
from sonocad.evaluation.scoring import named_figures
from sonocad.images import dicom
from tests.support import answers, movable_rows, read_json, read_mask, read_rows, sonocad, write_rows

CINE = {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage}


@pytest.fixture
def scans(small_cohort):
    return np.array([Image.open(small_cohort.parent / row["image"]) for row in read_rows(small_cohort)])


@pytest.fixture
def predict(outliner, tmp_path):
    def run(*inputs, status=0):
        """The rows of predictions.csv and the log."""
        log = sonocad("predict", outliner, *inputs, "-o", tmp_path / "out", status=status)
        return read_rows(tmp_path / "out" / "predictions.csv"), log

    return run


def test_every_twin_of_a_png_gets_its_answer(predict, scans, write_dicom, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    grey, picture = scans[0], Image.fromarray(scans[0])
    wide, levels = grey.astype(np.uint16), np.arange(256, dtype=np.uint16)
    picture.save(folder / "0.png")
    for mode in "LA", "RGB", "RGBA", "P":
        picture.convert(mode).save(folder / f"{mode}.PNG")
    backwards = Image.fromarray(255 - grey)
    backwards.putpalette(np.repeat(255 - levels, 3).tolist())
    backwards.save(folder / "palette.Bmp")
    Image.fromarray(wide * 257).save(folder / "deep.png")
    Image.fromarray((wide * 257).astype(">u2")).save(folder / "big.TIFF")
    exif = Image.Exif()
    exif[274] = 6
    picture.rotate(90, expand=True).save(folder / "turned.png", exif=exif)
    picture.save(folder / "misnamed.jpg", "PNG")
    write_dicom(folder / "IM1", grey)
    write_dicom(folder / "inverted.DCM", 255 - grey, space="MONOCHROME1")
    write_dicom(folder / "big.dcm", (wide * 257).astype(">u2"), syntax=uid.ExplicitVRBigEndian)
    write_dicom(folder / "deflated.dcm", np.dstack([grey] * 3), space="RGB", syntax=uid.DeflatedExplicitVRLittleEndian)
    write_dicom(folder / "ybr.dcm", np.dstack([grey, *np.full((2, *grey.shape), 128, np.uint8)]), space="YBR_FULL")
    ramp = np.array([0, 1, 65535, 1, 255, 0], np.uint16)
    for prefix, table in ("", (255 - levels) * 257), ("Segmented", ramp):
        tags = {f"{name}PaletteColorLookupTableDescriptor": [256, 0, 16] for name in ("Red", "Green", "Blue")}
        tags |= {f"{prefix}{name}PaletteColorLookupTableData": table.tobytes() for name in ("Red", "Green", "Blue")}
        write_dicom(folder / f"palette{prefix}.dcm", 255 - grey, space="PALETTE COLOR", **tags)
    # JPEG loses a little, so its twin is what a viewer shows of it.
    picture.rotate(90, expand=True).save(folder / "z.JPEG", exif=exif, quality=90)
    ImageOps.exif_transpose(Image.open(folder / "z.JPEG")).save(folder / "zz.png")

    rows, _ = predict(folder)
    *lossless, jpeg, shown = answers(tmp_path / "out")
    assert [row["image"] for row, one in zip(rows, lossless, strict=False) if one != lossless[0]] == []
    assert (len(lossless), jpeg) == (17, shown)
    exact, lossy = (read_mask(tmp_path / "out" / rows[index]["mask"]) for index in (0, -2))
    assert 2 * (exact & lossy).sum() / (exact.sum() + lossy.sum()) > 0.95


def test_every_form_of_mask_gets_its_twins_score(outliner, tmp_path):
    table = simulate_cohort(tmp_path / "new", patients=4, images_per_patient=1, shape=(48, 64), seed=5)
    rows = movable_rows(table)
    region = read_mask(rows[0]["mask"])
    ones, left = region.astype(np.uint8), np.arange(64) < np.nonzero(region)[1].mean()
    forms = {
        "01.png": ones,
        "1bit.png": region,
        "red.png": ones[..., None] * np.uint8([200, 30, 0]),
        "rgba.png": np.dstack([np.full((48, 64, 3), 255, np.uint8), ones * 128]),
        "ringing.jpg": ones * 255,
        "left.png": ones * left,
        "right.png": ones * ~left,
        "two.png": ones + 2 * (np.arange(64) < 2).astype(np.uint8) * ~region,
        "small.png": ones[::2, ::2],
    }
    for name, pixels in forms.items():
        Image.fromarray(pixels).save(tmp_path / name, quality=90)

    def evaluate(masks, *options, status=0):
        table = write_rows(tmp_path / "masks.csv", [rows[0] | {"mask": mask} for mask in masks])
        sonocad("evaluate", outliner, table, "-o", tmp_path / "out", *options, status=status)
        return read_rows(tmp_path / "out" / "predictions.csv"), read_json(tmp_path / "out" / "metrics.json")

    said, metrics = evaluate([*list(forms)[:5], "left.png|right.png", "two.png", "small.png"], status=1)
    assert [bool(row["error"]) for row in said] == [False] * 6 + [True] * 2
    assert "several labels (1, 2)" in said[6]["error"]
    assert "is 32 x 24 pixels but its image is 64 x 48" in said[7]["error"]
    predicted = read_mask(tmp_path / "out" / said[0]["mask"])
    dice = 2 * (predicted & region).sum() / (predicted.sum() + region.sum())
    assert dice > 0
    for result in metrics, evaluate(["two.png"], "--set=mask_value=1")[1]:
        assert named_figures(result)["lesion_dice"]["value"] == pytest.approx(dice)
    table = write_rows(tmp_path / "masks.csv", [rows[0] | {"mask": "two.png"}])
    refusal = sonocad("evaluate", outliner, table, "-o", tmp_path / "out", "--set=mask_value=3", status=2)
    assert "No mask has the label 3" in refusal


@pytest.mark.parametrize("threads", [1, 4])
def test_a_cine_is_its_frames_and_is_decoded_once(predict, scans, write_dicom, tmp_path, monkeypatch, request, threads):
    (folder := tmp_path / "scans").mkdir()
    cines = [write_dicom(folder / name, np.stack([scans] * 3, -1), space="RGB", **CINE) for name in "ab"]
    cut = shutil.copy(cines[0], folder / "c")
    os.truncate(cut, 100_000)
    for index in 0, 1, 23:
        Image.fromarray(scans[index]).save(folder / f"d{index}.png")
    time.sleep(0.05)
    calls, decode = [], dicom.decode
    monkeypatch.setattr(dicom, "decode", lambda path: calls.append(path) or decode(path))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)

    rows, log = predict(folder, status=1)
    assert calls == [*cines, cut]
    said = answers(tmp_path / "out")
    assert [said[index] for index in (0, 1, 23)] == said[-3:]
    first, second, broken = read_rows(tmp_path / "out" / "cines.csv")
    areas = np.array([read_mask(tmp_path / "out" / row["mask"]).sum() for row in rows[:24]])
    benign = np.array([float(row["p_benign"]) for row in rows[:24]])
    assert (first["frames"], first["frames_failed"], first["frames_with_finding"]) == ("24", "0", str(sum(areas > 0)))
    assert float(first["p_benign"]) == pytest.approx(benign[areas > 0].mean())
    assert int(first["called_benign"]) == sum(row["predicted"] == "benign" for row in rows[:24])
    assert areas[int(first["key_frame"])] == areas.max()
    assert second["p_benign"] == first["p_benign"]
    assert (broken["frames_failed"], broken["predicted"]) == ("24", "")
    assert "case-0001 to case-0024: 24 of 24 frames predicted" in log
    assert log.count("cut short") == 1


def test_the_log_gives_codes_and_rows_and_the_table_gives_paths(predict, scans, write_series, voxels, tmp_path):
    (folder := tmp_path / "Ida Secret").mkdir()
    Image.fromarray(scans[0]).save(folder / "Secret.png")
    (folder / "Secret 2.png").write_bytes(b"Secret" * 99)
    slices = sorted(write_series(folder / "mr", voxels).iterdir())
    os.truncate(slices[0].rename(folder / "mr" / "Ida Secret.dcm"), 500)
    names = ["Secret.png", "Secret 2.png", "Secret 3.png", "mr"]
    cells = [{"image": name, "patient": "Secret"} for name in names] + [{"image": names[0], "roi": "Ida Secret"}]
    rows, log = predict(write_rows(folder / "Secret.csv", cells), folder / "Secret 4.png", status=1)
    assert "Secret" not in log
    assert "case-0002, row 3: the image is damaged" in log
    assert "case-0004, row 5: one of its slices is damaged" in log
    assert "case-0006: the image does not exist" in log
    assert ["Secret" in row["error"] for row in rows] == [False] + [True] * 5
    for file in (tmp_path / "out").rglob("*.*"):
        assert (b"Secret" in file.read_bytes()) == (file.name in ("predictions.csv", "gallery.html"))


@pytest.mark.parametrize("place", ["sonocad.report.case_files.draw_overlay", "tests.contract.stand_in.model.measure"])
def test_a_fault_in_the_model_or_the_writer_costs_one_row(predict, scans, tmp_path, monkeypatch, place):
    images = [tmp_path / f"{index}.png" for index in range(3)]
    for image, scan in zip(images, scans, strict=False):
        Image.fromarray(scan).save(image)
    real, faults = locate(place), iter([None, IndexError("Secret"), None])

    def faulty(*arguments, **options):
        if fault := next(faults):
            raise fault
        return real(*arguments, **options)

    monkeypatch.setattr(place, faulty)
    rows, log = predict(*images, status=1)
    (failed,) = (row for row in rows if row["error"])
    assert ("IndexError 'Secret'" in failed["error"], "Secret" in log) == (True, False)
    assert failed["predicted"] == failed["mask"] == ""
    assert len(list((tmp_path / "out" / "masks").iterdir())) == 2

    # What is no fault of one image stops the job.
    faults = itertools.repeat(OSError(errno.ENOSPC, "No space left on device"))
    assert re.search("space|full", predict(*images, "--overwrite", status=2)[1])


def test_a_file_that_may_not_be_read(predict, scans, tmp_path, monkeypatch):
    (folder := tmp_path / "scans").mkdir()
    for name in "locked.png", "open.png":
        Image.fromarray(scans[0]).save(folder / name)
    real = Path.open

    def guarded(path, *arguments, **options):  # Root, as in CI, reads a file of any mode.
        if path.name == "locked.png":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded)
    (locked, other), _ = predict(folder, status=1)
    assert ("may not be read" in locked["error"], other["error"]) == (True, "")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_file_name_that_is_not_unicode(predict, scans, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    Image.fromarray(scans[0]).save(folder / os.fsdecode(b"M\xfcller.png"))
    (folder / os.fsdecode(b"M\xfcller.nrrd")).write_text("NRRD0004")
    rows, _ = predict(folder, status=1)
    assert sorted(bool(row["predicted"]) for row in rows) == [False, True]


def test_one_broken_file_among_a_thousand(predict, scans, tmp_path):
    for index in range(1000):
        (folder := tmp_path / "scans" / str(index)).mkdir(parents=True)
        Image.fromarray(scans[index % 24]).save(folder / "scan.png")
    os.truncate(tmp_path / "scans" / "500" / "scan.png", 900)
    rows, _ = predict(tmp_path / "scans", status=1)
    assert [index for index, row in enumerate(rows) if row["error"]] == [500]
    assert len({row["mask"] for row in rows} - {""}) == len(list((tmp_path / "out" / "masks").iterdir())) == 999
    assert [row["p_benign"] for row in rows[504:528]] == [row["p_benign"] for row in rows[:24]]
