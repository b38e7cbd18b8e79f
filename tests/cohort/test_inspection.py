import numpy as np
import pydicom
import pytest
from PIL import Image

from sonocad.cohort import DataOptions, inspect_cohort, read_cohort
from sonocad.runs.trained_on import TrainedOn
from sonocad.transforms import reference_mask
from tests.cohort.exports import dicom
from tests.support import write_rows


def inspected(folder, rows):
    cohort = read_cohort(write_rows(folder / "cases.csv", rows))
    inspect_cohort(cohort, read_mask=reference_mask)
    return cohort


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("abcd"):
        Image.fromarray(np.random.default_rng(seed).integers(0, 99, (20, 30), np.uint8)).save(tmp_path / f"{name}.png")
    return tmp_path


def test_patients_and_resaved_copies_chain_into_groups(folder):
    Image.open(folder / "b.png").convert("RGB").save(folder / "copy.bmp")
    pairs = ("a.png", "P1"), ("b.png", "p1"), ("copy.bmp", "p2"), ("c.png", "p2"), ("d.png", "p3")
    cohort = inspected(folder, [{"image": image, "patient": patient} for image, patient in pairs])
    assert [case.group for case in cohort.cases] == [0, 0, 0, 0, 1]


def test_every_faulty_row_is_reported(folder):
    (folder / "broken.png").write_text("no picture")
    Image.new("L", (5, 5)).save(folder / "small.png")
    rows = [
        {"image": "gone.png"},
        {"image": "broken.png"},
        {"image": "a.png", "mask": "small.png"},
        {"image": "b.png", "roi": "0 0 31 20"},
        {"image": "c.png", "mask": "dots"},
        {"image": "d.png", "patient": ""},
        {"image": "d.png", "roi": "0 0 30 20"},
    ]
    problems = inspected(folder, [{"patient": "p"} | row for row in rows]).all_problems
    causes = "gone.png", "broken.png", "small.png", "reaches outside", "dotted outline was found in", "`patient` is"
    for row, (cause, problem) in enumerate(zip(causes, problems, strict=True), 2):
        assert f"cases.csv, row {row}: " in problem
        assert cause in problem


@pytest.mark.parametrize(("ids", "patients"), [("ABB", list("ABB")), ("AAA", [None] * 3), (["", "", ""], [None] * 3)])
def test_dicom_names_the_patient_unless_it_is_blank_or_constant(shared_data, tmp_path, ids, patients):
    for index, patient in enumerate(ids):
        dataset = pydicom.dcmread(shared_data / "dicom" / "examples_rgb_color.dcm")
        dataset.PatientID = patient
        dataset.save_as(tmp_path / f"{index}.dcm")
    cohort = inspected(tmp_path, [{"image": f"{index}.dcm", "patient": ""} for index in range(3)])
    assert [case.patient for case in cohort.cases] == patients
    assert cohort.patient_level == all(patients)
    known = TrainedOn(patients=frozenset("a")).problems(cohort.cases, model="", distinct_patients=False)
    assert bool(known) == ("A" in ids), "a lone identifier still gives a training patient away"


def of_people(folder, pairs):
    """A cohort of different scans, each with the table's identifier and the header's."""
    rows = []
    for patient, header in pairs:
        seed = len(list(folder.iterdir()))
        dicom(folder / f"{seed}.dcm", header, pixels=np.random.default_rng(seed).integers(0, 99, (20, 30), np.uint8))
        rows.append({"image": f"{seed}.dcm", "patient": patient})
    return inspected(folder, rows).cases


def test_one_person_under_two_identifiers_stays_together_but_a_placeholder_joins_nobody(tmp_path):
    named = [("1-left", "4471"), ("1-right", "4471"), ("2-left", "4472")]
    cases = of_people(tmp_path, named + [(f"P{n}", "anonymous") for n in range(11)])
    assert [case.group for case in cases] == [0, 0, 1, *range(2, 13)]
    assert [case.group for case in of_people(tmp_path, [("P1", "anonymous"), ("P2", "anonymous")])] == [0, 1]
    later = of_people(tmp_path, [("Q1", "anonymous"), ("Q2", "4472"), ("Q3", "4473")])
    (problem,) = TrainedOn().plus(cases).problems(later, model="It", distinct_patients=False)
    assert "cases.csv, row 3. Leave them out" in problem


def test_a_cine_trains_on_its_middle_frame_and_its_frames_stay_together(tmp_path):
    frames = [Image.new("L", (6, 4), level) for level in range(5)]
    frames[0].save(tmp_path / "cine.tif", save_all=True, append_images=frames[1:])
    cohort = inspected(tmp_path, [{"image": "cine.tif"}, {"image": "cine.tif", "frame": 4}])
    assert [(case.frame, case.group) for case in cohort.cases] == [(2, 0), (4, 0)]


def test_a_mask_that_a_table_names_as_the_scan_is_a_fault(tmp_path):
    Image.fromarray(np.eye(40, dtype=bool)).save(tmp_path / "a.png")
    (tmp_path / "cases.csv").write_text("image\na.png\n")
    inspect_cohort(cohort := read_cohort(tmp_path), read_mask=None)
    assert "is a mask and no scan" in cohort.all_problems[0]


def test_label_in_pyradiomicss_table_is_the_masks_value_unless_it_is_known_to_be_a_class(folder):
    mask = np.zeros((20, 30), np.uint8)
    mask[2:6, 3:9], mask[10:15, 20:24] = 1, 2
    Image.fromarray(mask).save(folder / "m.png")
    cohort = inspected(folder, [{"Image": "a.png", "Mask": "m.png", "Label": value} for value in (1, 2, 3)])
    assert [case.mask_box for case in cohort.cases] == [(3, 2, 9, 6), (20, 10, 24, 15), None]
    assert not any(case.label for case in cohort.cases)
    (problem,) = cohort.all_problems
    assert "row 4" in problem and "--label Label" in problem
    named = DataOptions(label="Label")
    for cohort in read_cohort(folder, named), read_cohort(folder, usual=named):
        assert [(case.label, case.mask_value) for case in cohort.cases] == [("1", None), ("2", None), ("3", None)]


@pytest.mark.parametrize("header", ["Numéro de patient", "Patiëntnummer", "Hasta No", "환자번호", "Ασθενής", "AnonID"])
def test_an_unused_column_of_patients_is_noticed_in_other_languages(folder, header):
    rows = [{"image": f"{name}.png", header: patient} for name, patient in zip("abc", (17, 17, 20), strict=True)]
    assert f"patient={header}" in inspected(folder, rows).all_problems[0]
