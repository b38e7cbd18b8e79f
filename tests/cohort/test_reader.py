from collections import Counter

import numpy as np
import pytest
from PIL import Image

from sonocad.cohort import DataOptions, read_cohort, read_inputs
from tests.support import write_rows


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.zeros((4, 6), np.uint8)).save(folder / name)


def test_every_column_of_a_row(tmp_path):
    row = {"image": "a.dcm", "mask": "m1.png | m2.png", "fold": "3", "roi": "1 2 30 40", "box": "[5, 6, 7.0, 8]"}
    write_rows(tmp_path / "cases.csv", [row | {"frame": "2", "site": "Udine", "Gland": "parotid"}, {"image": "b.png"}])
    full, bare = read_cohort(tmp_path).cases
    assert full.masks == (tmp_path / "m1.png", tmp_path / "m2.png")
    assert (full.fold, full.roi, full.box, full.frame) == (3, (1, 2, 30, 40), (5, 6, 7, 8), 2)
    assert (full.site, full.extra) == ("Udine", {"gland": "parotid"})
    assert not bare.has_mask
    assert bare.label is None


def test_all_bad_cells_are_listed_with_their_rows(tmp_path):
    (tmp_path / "cases.csv").write_text("image,fold,roi\n\na.png,one,\n,1,\nc.png,1.5,9 9 1 1\n")
    problems = read_cohort(tmp_path, DataOptions(label="grade")).all_problems
    expected = ["no column 'grade'", "row 3: `fold` is 'one'", "row 4: `image` is empty", "row 5: `fold` is '1.5'"]
    assert all(text in problem for text, problem in zip(expected, problems, strict=True))
    assert "`roi` is '9 9 1 1'" in problems[-1]


def test_classes_get_one_spelling_and_can_be_merged_and_dropped(tmp_path):
    labels = ["Benign", "benign", "benign ", "cyst", "MALIGNANT", "unsure", "N/A"]
    write_rows(tmp_path / "cases.csv", [{"image": "a.png", "label": label} for label in labels])
    cohort = read_cohort(tmp_path, DataOptions(merge={"Cyst": "BENIGN"}, drop=["Unsure"]))
    assert [case.label for case in cohort.cases] == ["benign"] * 4 + ["MALIGNANT", None]
    assert cohort.left_out == {"in a dropped class": 1}


def test_a_dash_is_a_class_only_beside_a_plus(tmp_path):
    for labels, expected in (["-", "+"], ["-", "+"]), (["-", "\uff11"], [None, "1"]):
        write_rows(tmp_path / "cases.csv", [{"image": "a.png", "label": label} for label in labels])
        assert [case.label for case in read_cohort(tmp_path).cases] == expected


def labels_of(folder, cells, given=None, *, column="label", **usual):
    write_rows(folder / "cases.csv", [{"image": "a.png", column: cell} for cell in cells])
    cohort = read_cohort(folder, DataOptions(**given or {}), usual=DataOptions(**usual))
    return cohort.problems or [case.label for case in cohort.cases]


def test_what_looks_alike_is_one_class(tmp_path):
    cells = "benign\u200b", "\u2013", "1,5", "1.5", "1,0", "0\u20131", "\u200b"
    assert labels_of(tmp_path, cells) == ["benign", None, "1.5", "1.5", "1", "0-1", None]
    assert labels_of(tmp_path, ["\u2212", "-", "+"]) == ["-", "-", "+"]


def test_a_remembered_merge_is_never_applied_to_labels_that_may_have_had_it(tmp_path):
    trained = {"label": "grade", "merge": {"1": "0", "2": "1", "3": "1"}}
    assert labels_of(tmp_path, "01", column="grade", **trained) == ["0", "0"]
    assert labels_of(tmp_path, "013", **trained) == ["0", "0", "1"]
    assert "may be merged already. If so, add --merge 1=1" in labels_of(tmp_path, "01", **trained)[0]
    assert labels_of(tmp_path, "01", {"merge": {"1": "1"}}, **trained) == ["0", "1"]


def test_given_options_add_to_those_that_a_model_remembers(tmp_path):
    assert labels_of(
        tmp_path, "abcde", {"drop": ["b"], "merge": {"d": "x", "e": "x"}}, drop="ae", merge={"c": "y"}
    ) == [*"yxx"]
    rows = [{"image": f"{joint}{site}", "joint": joint, "site": site} for joint in "MP" for site in "ab"]
    write_rows(tmp_path / "cases.csv", rows)
    for where, names in (
        ({"site": "a"}, ["Ma"]),
        ({"Joint": "P"}, ["Pa", "Pb"]),
        ({"joint": "", "site": "b"}, ["Mb", "Pb"]),
    ):
        cohort = read_cohort(tmp_path, DataOptions(where=where), usual=DataOptions(where={"joint": "M"}))
        assert [case.name for case in cohort.cases] == names


def test_class_folders_pair_masks_by_name_not_by_order(tmp_path):
    touch(tmp_path, "a/x (1).png", "a/x (10).PNG", "a/x (10)_mask.png", "a/x (10)_mask_1.png", "b/x (1).jpg")
    touch(tmp_path, "b/x (1)_mask.png", "b/lost_mask.png")
    cohort = read_cohort(tmp_path)
    assert [(case.name, case.label, len(case.masks)) for case in cohort.cases] == [
        ("a/x (1).png", "a", 0),
        ("a/x (10).PNG", "a", 2),
        ("b/x (1).jpg", "b", 1),
    ]
    assert "lost_mask.png" in "".join(cohort.problems)


def test_busi_reads_the_same_as_folders_and_as_a_table(shared_data):
    def content(data):
        return {(case.image, case.label, frozenset(case.masks)) for case in read_cohort(data).cases}

    cases = content(shared_data / "busi")
    assert cases == content(shared_data / "busi" / "Dataset_BUSI_with_GT")
    assert Counter(label for _, label, _ in cases) == {"benign": 437, "malignant": 210, "normal": 133}
    assert sum(len(masks) for *_, masks in cases) == 798


def test_inputs_give_every_frame_and_skip_masks_and_earlier_output(tmp_path):
    touch(tmp_path, "a.png", "a_mask.png", "out/overlays/case-0001.png")
    frames = [Image.new("L", (6, 4), level) for level in (1, 2, 3)]
    frames[0].save(tmp_path / "cine.tif", save_all=True, append_images=frames[1:])
    cases = read_inputs([tmp_path, tmp_path / "gone.png"], ignore=[tmp_path / "out"])
    assert [(case.image.name, case.frame, bool(case.fault)) for case in cases] == [
        ("a.png", None, False),
        *(("cine.tif", frame, False) for frame in range(3)),
        ("gone.png", None, True),
    ]


@pytest.mark.parametrize(("header", "prefix"), [("Patient ID", ""), ("MRN", ""), ("Pat.-Nr.", ""), ("Potilas", "P")])
def test_a_column_of_patients_does_not_go_unused(tmp_path, header, prefix):
    rows = [{"image": f"{n}.png", header: f"{prefix}{n // 2}", "Patient age": 40 + n // 2} for n in range(20)]
    write_rows(tmp_path / "cases.csv", rows)
    (problem,) = read_cohort(tmp_path).problems
    assert f'--column "patient={header}"' in problem
    for column in header, "":
        assert read_cohort(tmp_path, DataOptions(columns={"patient": column})).problems == []


def test_the_normal_class_is_spelt_as_in_the_labels(tmp_path):
    write_rows(tmp_path / "cases.csv", [{"image": "a.png", "label": label} for label in ("NAD", "cyst")])
    assert read_cohort(tmp_path, DataOptions(normal="nad")).normal == "NAD"
    assert "--normal 'ok' is not a class" in read_cohort(tmp_path, DataOptions(normal="ok")).problems[0]


def test_predictions_find_their_scans_from_another_folder(tmp_path):
    touch(tmp_path, "data/a.png", "out/masks/case-0001.png")
    write_rows(tmp_path / "out/predictions.csv", [{"image": "a.png", "image_file": tmp_path / "data/a.png"}])
    (case,) = read_cohort(tmp_path / "out/predictions.csv").cases
    assert (case.name, case.image, case.extra) == ("a.png", tmp_path / "data/a.png", {})
