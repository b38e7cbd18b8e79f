import shutil

import monai.bundle
import pytest
from PIL import Image

from sonocad.cohort import simulate_cohort
from sonocad.studies.gss.inferer import MirrorInferer
from tests.support import TINY, movable_rows, read_json, read_rows, sonocad, write_rows


@pytest.fixture
def rows(tmp_path):
    return movable_rows(simulate_cohort(tmp_path / "new", patients=6, images_per_patient=1, shape=(48, 64), seed=1))


@pytest.fixture
def evaluate(tiny_run, tmp_path):
    def evaluate(rows, *options, run=tiny_run, status=0):
        table = write_rows(tmp_path / "cases.csv", rows)
        return sonocad("evaluate", run, table, "-o", tmp_path / "out", *options, status=status)

    return evaluate


def test_a_renamed_and_resaved_training_image_is_refused(evaluate, rows, small_cohort, tmp_path):
    Image.open(movable_rows(small_cohort)[3]["image"]).save(tmp_path / "other.bmp")
    rows[2]["image"] = "other.bmp"
    assert "was trained on 1 of these 6 scans" in (output := evaluate(rows, status=2))
    assert "row 4" in output
    assert not (tmp_path / "out").exists()


def test_a_training_patient_is_refused_unless_it_is_another_person(evaluate, rows, small_cohort):
    rows[0]["patient"] = read_rows(small_cohort)[0]["patient"]
    assert "other scans of the patients" in evaluate(rows, status=2)
    assert "Accuracy" in evaluate(rows, "--set=distinct_patients=true")


def test_a_folds_model_can_be_tested_on_its_own_fold_with_the_runs_options(evaluate, small_cohort, tmp_path):
    rows = [row | {"Finding": row.pop("label")} for row in movable_rows(small_cohort)]
    table, run = write_rows(tmp_path / "train.csv", rows), tmp_path / "run"
    sonocad("train", "gss", table, "-o", run, *TINY, "--folds=1,0", "--label=Finding", "--merge=benign=no")
    tested = {row["image"] for row in read_rows(run / "predictions.csv") if row["fold"] == "1"}
    evaluate([row for row in rows if row["image"] in tested], run=run)
    expected = [(row["label"], row["p_no"]) for row in read_rows(run / "predictions.csv") if row["fold"] == "1"]
    assert [(row["label"], row["p_no"]) for row in read_rows(tmp_path / "out" / "predictions.csv")] == expected


def test_a_class_that_the_model_calls_cannot_be_merged_away(evaluate, rows):
    rows[0]["label"] = "benign"
    assert "predictions of 'benign' would all be errors" in evaluate(rows, "--merge=benign=malignant", status=2)


def test_a_failure_is_a_miss_and_an_unreadable_file_an_exclusion(evaluate, rows, tmp_path, monkeypatch):
    for number, row in enumerate(rows):
        row |= {"label": "malignant", "patient": f"new {number}", "ward": "Secret"}
    (tmp_path / "broken.png").write_text("no picture")
    rows[5]["image"] = "broken.png"
    monkeypatch.setattr(MirrorInferer, "__call__", lambda *_: 1 / 0)
    assert "'wart' is not a column" in evaluate(rows, "--subgroup=wart", status=2)
    log = evaluate(rows, status=1)
    assert "failed on 5 of 6 images" in log and "1 of 6 images could not be used" in log
    metrics = read_json(tmp_path / "out" / "metrics.json")
    for figure in metrics["per_image"]["figures"]["sensitivity"], metrics["outlines"]["figures"]["lesion_dice"]:
        assert (figure["value"], figure["n"]) == (0, 5)
    written = read_rows(tmp_path / "out" / "predictions.csv")
    assert [(row["predicted"], row["counted_as"]) for row in written] == [("", "benign")] * 5 + [("", "")]


def test_controls_alone_keep_the_dash_that_is_the_models_class(evaluate, small_cohort, rows, tmp_path):
    signs = [row | {"label": "-+"[row["label"] == "malignant"]} for row in movable_rows(small_cohort)]
    run = tmp_path / "run"
    sonocad("train", "gss", write_rows(tmp_path / "train.csv", signs), "-o", run, *TINY, "--folds=0", "--positive=+")
    evaluate([row | {"label": "-"} for row in rows], "--set=distinct_patients=true", run=run)
    assert read_json(tmp_path / "out" / "metrics.json")["per_image"]["figures"]["accuracy"]["n"] == len(rows)


def test_text_in_options_stays_out_of_reports_and_a_doubtful_merge_stops_no_prediction(small_cohort, rows, tmp_path):
    own = [
        row | {"grade": 1 + (row["label"] == "malignant"), "Scanned by": f"PLANTED{index // 12}", "ward": "PLANTED"}
        for index, row in enumerate(movable_rows(small_cohort))
    ]
    own[0]["grade"], own[1]["grade"], own[23]["ward"] = "see Mrs PLANTED", "as her sister PLANTED", "other"
    options = "--label=grade", "--merge=1=0", "--merge=2=1", "--merge=as her sister PLANTED=0", "--drop=see Mrs PLANTED"
    table, run = write_rows(tmp_path / "train.csv", own), tmp_path / "run"
    log = sonocad("train", "gss", table, "-o", run, *TINY, *options, "--where=ward=PLANTED")
    assert "PLANTED" not in log
    assert {file.name for file in run.rglob("*.*") if b"PLANTED" in file.read_bytes()} <= {
        "run.json",
        "report_data.json",
        "predictions.csv",
    }
    sonocad("predict", run, write_rows(tmp_path / "new.csv", [rows[0] | {"label": 1}]), "-o", tmp_path / "new")
    assert read_rows(tmp_path / "new" / "predictions.csv")[0]["label"] == "1"


def test_results_never_replace_the_table_that_they_are_made_from(evaluate, tiny_run, rows, tmp_path):
    evaluate(rows)
    table = write_rows(tmp_path / "out" / "predictions.csv", rows)
    for command in "evaluate", "predict":
        assert "is an input" in sonocad(command, tiny_run, table, "-o", table.parent, "--overwrite", status=2)
    assert read_rows(table) == rows


def test_unknown_classes_are_refused_and_broken_rows_are_counted(evaluate, rows, tmp_path):
    rows[0]["label"], rows[1]["label"], rows[2]["image"] = "cyst", "MALIGNANT", "gone.png"
    assert "row 2: the model has no class 'cyst'" in evaluate(rows, status=2)
    assert "--drop 'cist' is not a class" in evaluate(rows, "--drop=cist", status=2)
    assert "1 of 5 images could not be used" in evaluate(rows, "--drop=cyst", status=1)
    assert read_json(tmp_path / "out" / "metrics.json")["per_image"]["figures"]["accuracy"]["n"] == 4


def test_cases_without_annotations_are_refused(evaluate, rows):
    assert "nothing to score" in evaluate([{"image": row["image"]} for row in rows], status=2)


def test_a_model_without_its_private_record_says_that_overlap_is_unchecked(evaluate, rows, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("trained_on.json"))
    assert "may have seen" in evaluate(rows, run=run)


@pytest.mark.parametrize("configs", [["evaluate"], ["train", "evaluate"], ["inference", "evaluate"]])
def test_monai_evaluates_alike_alone_or_as_an_overlay(evaluate, rows, tiny_run, tmp_path, configs):
    evaluate(rows)
    files = [str(tiny_run / "configs" / f"{name}.json") for name in configs]
    monai.bundle.run(config_file=files, dataset_dir=str(tmp_path / "cases.csv"), output_dir=str(tmp_path / "monai"))
    assert read_json(tmp_path / "monai" / "metrics.json") == read_json(tmp_path / "out" / "metrics.json")
