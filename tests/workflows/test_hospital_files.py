"""A hospital's own sheet and folders, through the commands."""

import os
import shutil
import sys

import pytest

from sonocad.cohort import DataOptions, read_cohort, simulate_cohort
from tests.cohort.exports import write_export
from tests.support import TINY, answers, assert_same_weights, read_json, read_rows, sonocad, weights, write_rows


def known(folder):
    return [(row["label"], row["patient"], row.get("fold")) for row in read_rows(folder / "predictions.csv")]


def test_an_export_gives_what_its_clean_twin_gives(small_cohort, tmp_path):
    sheet, export, twin = write_export(small_cohort, tmp_path)
    joined = "--images", export, "--sheet", "Befunde"
    columns = "--column", "patient=MRN", "--column", "side=Seite", "--label", "Diagnosis"

    said = sonocad("check", sheet, *joined, *columns, "--json", tmp_path / "check.json")
    assert f"{sheet}, row 29" in said
    assert str(export / "Someone Else" / "IM0") in said
    assert [export / case["image"] for case in read_json(tmp_path / "check.json")["cases"]] == [
        case.image for case in read_cohort(twin).cases
    ]

    run, clean = tmp_path / "run", tmp_path / "clean"
    said = sonocad("train", "gss", sheet, *joined, *columns, "-o", run, "--folds", "0", *TINY)
    sonocad("train", "gss", twin, "-o", clean, "--folds", "0", *TINY)
    assert_same_weights(weights(run), weights(clean))
    assert (answers(run), known(run)) == (answers(clean), known(clean))
    for text in said, (run / "report.html").read_text("utf-8"):
        assert "Left out: 1 scan that no row names." in text
    shared = {*run.rglob("*.json"), *run.rglob("*.html")} - {run / "report_data.json"}
    for text in said, *(file.read_text("utf-8") for file in shared):
        assert not any(private in text for private in ("PACS", "Someone", "ller ", "Secret"))

    # The run knows the names of the columns, but neither the sheet nor the folder.
    others = simulate_cohort(tmp_path / "others", patients=5, images_per_patient=2, shape=(48, 64), seed=1)
    sheet, export, twin = write_export(others, tmp_path / "later", first=100)
    for command in "evaluate", "predict":
        ours, theirs = tmp_path / command, tmp_path / f"{command} twin"
        sonocad(command, run, sheet, "--images", export, "--sheet", "Befunde", "-o", ours)
        sonocad(command, run, twin, "-o", theirs)
        assert (answers(ours), known(ours)) == (answers(theirs), known(theirs))
        assert len(known(ours)) == 10
    without_zeros = write_rows(twin, [row | {"patient": n} for n, row in enumerate(read_rows(twin), 1)])
    said = sonocad("evaluate", run, without_zeros, "-o", tmp_path / "refused", status=2)
    assert "other scans of the patients" in said


def test_the_makers_own_workbook_trains_with_options_alone(shared_data, tmp_path):
    folder = shared_data / "harmonicss"
    book, label = folder / "Anonymized images - Info.xlsx", "De Vita et al. score"
    expected = {row["image"]: row["devita"] for row in read_rows(folder / "cases.csv")}
    cohort = read_cohort(book, DataOptions(images=folder, label=label, columns={"image": "Anonymized ID"}))
    assert ({case.name: case.label for case in cohort.cases}, cohort.unmatched) == (expected, [])

    options = "--images", folder, "--column", "image=Anonymized ID", "--column", "site=Center", "--label", label
    sonocad("train", "gss", book, *options, "-o", tmp_path, "--folds", "0", *TINY)
    rows = read_rows(tmp_path / "predictions.csv")
    assert len(rows) > 40
    assert [row["label"] for row in rows] == [expected[row["image"]] for row in rows]


def test_identifiers_that_differ_in_their_zeros_are_reported_and_never_parted(small_cohort, tmp_path):
    images = [small_cohort.parent / row["image"] for row in read_rows(small_cohort)[:6:2]]
    rows = [{"image": image, "patient": name} for image, name in zip(images, ("007", "7", "70"), strict=True)]
    said = sonocad("check", write_rows(tmp_path / "cases.csv", rows))
    assert "2 scans of patients whose identifiers differ only in their leading zeros" in said
    assert "3 scans in 2 independent groups" in said


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_predict_and_features_take_the_options_of_training(tiny_run, small_cohort, tmp_path):
    sheet, export, twin = write_export(small_cohort, tmp_path)
    options = "--images", export, "--sheet=Befunde", "--column=patient=MRN", "--column=side=Seite", "--label=Diagnosis"
    options += "--where=side=L", "--merge=benign=harmless"
    sonocad("predict", tiny_run, sheet, "-o", tmp_path / "out", *options)
    sonocad("features", sheet, "-o", tmp_path / "features.csv", "--workers=1", *options)
    expected = [row["label"].replace("benign", "harmless") for row in read_rows(twin)[::2]]
    for table in "out/predictions.csv", "features.csv":
        assert [row["label"] for row in read_rows(tmp_path / table)] == expected


def test_a_folder_whose_name_is_not_unicode(small_cohort, tmp_path):
    (folder := tmp_path / "scans" / os.fsdecode(b"\xc8\xf9")).mkdir(parents=True)
    for name in "P1.png", "P2.png":
        shutil.copy(small_cohort.parent / read_rows(small_cohort)[0]["image"], folder / name)
    data = write_rows(tmp_path / "sheet.csv", [{"patient": "P1", "roi": "8 8 40 40"}]), "--images", folder.parent
    assert r"\udcc8\udcf9/P2.png" in sonocad("check", *data)
    sonocad("features", *data, "-o", tmp_path / "features.csv", "--workers", "1")
    assert [row["image"] for row in read_rows(tmp_path / "features.csv")] == [r"\udcc8\udcf9/P1.png"]
