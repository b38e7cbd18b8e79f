import re
from unittest import mock

import pytest
from PIL import Image
from pydicom import uid

from sonocad.cohort import DataOptions, inspect_cohort, read_cohort, read_inputs
from sonocad.cohort.failures import public_failure
from sonocad.errors import Refusal
from sonocad.images import read_header
from tests.cohort.exports import NOISE, SCREENSHOT, dicom, write_export


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    return tmp_path / "tree"


@pytest.fixture
def join(tmp_path, tree):
    """Joins a sheet, written with / between its rows, to the tree and to some more pictures."""

    def join(sheet, *pictures, **options):
        for name in pictures:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).touch()
        (tmp_path / "sheet.csv").write_text(sheet.replace(" / ", "\n"), "utf-8-sig")
        return read_cohort(tmp_path / "sheet.csv", DataOptions(images=tree, **options))

    return join


def labels(cohort):
    assert cohort.all_problems == []
    return {case.name: case.label for case in cohort.cases}


def doubts(cohort):
    assert not any(case.label for case in cohort.cases if case.fault)
    return "\n".join(cohort.all_problems)


def left_over(cohort):
    return "\n".join(map(str, cohort.unmatched))


def test_an_export_gives_the_cases_of_its_clean_twin_from_headers_alone(small_cohort, tmp_path):
    sheet, export, twin = write_export(small_cohort, tmp_path)
    options = DataOptions(
        images=export, sheet="Befunde", label="Diagnosis", columns={"patient": "MRN", "side": "Seite"}
    )
    with mock.patch("sonocad.images.dicom.decode", side_effect=AssertionError):
        joined = read_cohort(sheet, options)
    assert [(c.image, c.masks, c.label, c.patient, c.fault) for c in joined.cases] == [
        (c.image, c.masks, c.label, c.patient, None) for c in read_cohort(twin).cases
    ]
    assert [(part.noun, len(part.places)) for part in joined.unmatched] == [("row", 1), ("file", 12), ("scan", 1)]
    assert joined.unmatched[0].places == [f"{sheet}, row 29"]


def test_by_accession_number_and_by_patient_where_the_numbers_were_removed(join, tree):
    dicom(tree / "a", "P1", "20200101", AccessionNumber="A1")
    dicom(tree / "b", "P1", "20210101", AccessionNumber="A2")
    dicom(tree / "c", "P2")
    cohort = join("accession,patient,label / a2,P1,x / A9,P1,y / A3,P2,z")
    assert labels(cohort) == {"b": "x", "c": "z"}
    assert [case.date for case in cohort.cases] == ["2021-01-01", "2021-03-04"]
    assert "of another patient" in doubts(join("accession,patient,label / A1,P2,x / A2,P1,y"))
    # A mistyped number finds someone who is not in the sheet.
    assert "of another patient" in doubts(join("accession,patient,label / A1,P2,x"))


def test_the_scans_of_one_row_stay_together_without_a_patient(join, tree):
    for index, number in enumerate("AAB"):
        dicom(tree / str(index), "", AccessionNumber=number, pixels=NOISE + index)
    inspect_cohort(cohort := join("accession,label / A,x / B,y"), read_mask=None)
    assert [case.group for case in cohort.cases] == [0, 0, 1]
    assert not cohort.patient_level


def test_leading_zeros_are_restored_only_where_one_reading_is_possible(join, tree):
    dicom(tree / "a", "007")
    assert [case.patient for case in join("patient,label / 7.0,x").cases] == ["007"]
    assert labels(join("patient,label / 7,x / 007,y")) == {"a": "y"}
    dicom(tree / "b", "7")
    assert labels(join("patient,label / 7,x / 007,y")) == {"b": "x", "a": "y"}
    assert labels(join("patient,label / 007,y")) == {"a": "y"}
    assert "differ only in their leading zeros" in doubts(join("patient,label / 7,x"))


def test_a_scan_that_fits_two_rows(join, tree):
    dicom(tree / "a", "P1")
    assert "row 2: a also fits row 3, which has another `label`" in doubts(join("patient,label / P1,x / P1,y"))
    (case,) = join("patient,label,gland,sex / P1,x,parotid,F / p1,X,other,F").cases
    assert (case.label, case.extra) == ("x", {"modality": "US", "sex": "F"})
    dicom(tree / "b", "P2")
    filtered = join("patient,label,gland / P1,x,parotid / P1,y,other / P2,x,parotid", where={"gland": "parotid"})
    assert "also fits row 3" in doubts(filtered)


def test_two_visits_need_a_date_or_the_users_word(join, tree):
    dicom(tree / "a", "P1", "20200102")
    dicom(tree / "b", "P1", "20210113")
    assert "scans of 2 visits" in doubts(join("patient,label / P1,x"))
    assert labels(join("patient,label / P1,x", columns={"date": ""})) == {"a": "x", "b": "x"}
    assert labels(join("patient / P1")) == {"a": None, "b": None}
    assert labels(join("patient,date,label / P1,02.01.2020,x / P1,13.01.2021,y")) == {"a": "x", "b": "y"}
    assert "1 scan of a day that no row" in left_over(join("patient,date,label / P1,2020-01-02,x"))
    with pytest.raises(Refusal, match="day or the month first"):
        join("patient,date,label / P1,02/01/2020,x")
    with pytest.raises(Refusal, match=r"(?s)No row of .*2 scans of a day"):
        join("patient,date,label / P1,2019-01-01,x")


def test_visits_whose_dates_were_removed_are_not_guessed(join, tree):
    dicom(tree / "a", "P1", "", StudyInstanceUID="1.1")
    assert labels(join("patient,date,label / P1,2020-01-01,x")) == {"a": "x"}
    assert "also fits row 3" in doubts(join("patient,date,label / P1,2020-01-01,x / P1,2021-01-01,y"))
    dicom(tree / "b", "P1", "", StudyInstanceUID="1.2")
    assert "scans of 2 visits" in doubts(join("patient,date,label / P1,2020-01-01,x"))


@pytest.mark.parametrize(
    ("name", "tags", "label"),
    [
        ("b", {"SeriesDescription": "R PAROTID"}, "r"),
        ("b", {"SeriesDescription": "右腮腺"}, "r"),
        ("b", {"StudyDescription": "US BREAST RT"}, "r"),
        ("Right/b", {}, "r"),
        ("left and right/b", {"Laterality": "R"}, "r"),
        ("b", {}, None),
        ("b", {"SeriesDescription": "PAROTID L"}, None),
        ("WRIGHT_R/b", {}, None),
        ("RT 0012/b", {}, None),
        ("b", {"Laterality": "L", "SeriesDescription": "right"}, None),
        ("b", {"ImageLaterality": "B", "StudyDescription": "left"}, None),
    ],
)
def test_a_scan_has_a_side_only_where_its_sources_agree(join, tree, name, tags, label):
    dicom(tree / "a", "P1", Laterality="L")
    dicom(tree / name, "P1", **tags)
    cohort = join("patient,side,label / P1,links,l / P1,R,r")
    assert labels(cohort) == {"a": "l"} | ({name: label} if label else {})
    assert ("1 scan with no side" in left_over(cohort)) == (label is None)


def test_a_column_of_sides_is_never_overlooked(join, tree):
    dicom(tree / "a", "P1", Laterality="L")
    dicom(tree / "b", "P1", Laterality="R")
    sheet = "patient,Seite,label / P1,li,x"
    assert "row 2: its scans differ in side" in doubts(join(sheet))
    assert labels(join(sheet, columns={"side": "Seite"})) == {"a": "x"}
    assert labels(join(sheet, columns={"side": ""})) == labels(join("patient,side,label / P1,both,x"))
    assert "`side` is '2'" in doubts(join("patient,side,label / P1,2,x"))


@pytest.mark.parametrize("cells", [("links", "rechts", "links (Rezidiv)"), ("левая", "правая", "Л"), ("G", "D", "G")])
def test_a_column_of_sides_is_noticed_in_other_words(join, tree, cells):
    dicom(tree / "a", "P0", Laterality="L")
    dicom(tree / "b", "P0", Laterality="R")
    sheet = "patient,own,label" + "".join(f" / P{index},{cell},x" for index, cell in enumerate(cells))
    assert labels(join(sheet, columns={"side": "own"})) == {"a": "x"}
    (tree / "a").unlink()
    assert "'own' seems to say which side" in doubts(join(sheet))
    assert labels(join("patient,density,label / P0,b,x / P1,c,y / P2,d,y")) == {"b": "x"}


def test_a_side_is_read_among_other_words(join, tree):
    dicom(tree / "a", "P1", Laterality="L")
    dicom(tree / "b", "P1", Laterality="R")
    sheet = "patient,Location,label / P1,right parotid,x / P2,Parotis links,y"
    assert labels(join(sheet, columns={"side": "Location"})) == {"b": "x"}
    dicom(tree / "c", "P3")
    assert labels(join("patient,Location,label / P3,left breast,x")) == {"c": "x"}


@pytest.mark.parametrize("header", ["GradeLeft", "LPG", "左腮腺分级", "aste vasen"])
@pytest.mark.parametrize("sides", [("left", "right"), ("L", "R"), ("sx", "dx")])
def test_a_label_does_not_reach_both_sides_unasked(join, header, sides):
    sheet, pictures = f"patient,{header} / P1,1", [f"P1/scan_{side}.png" for side in sides]
    assert "--where side=left" in doubts(join(sheet, *pictures, label=header))
    assert labels(join(sheet, label=header, pattern="*_{side}.png", where={"side": "left"})) == {pictures[0]: "1"}
    assert labels(join(sheet, label=header, columns={"side": ""})) == dict.fromkeys(pictures, "1")


@pytest.mark.parametrize("headers", [("Grade left", "Grade right"), ("LPG", "RPG"), ("Grado sx", "Grado dx")])
def test_a_column_for_one_side_does_not_label_rows_of_the_other(join, headers):
    sheet = f"patient,side,{','.join(headers)} / P1,left,1,0 / P2,right,0,1"
    assert "of the left side" in doubts(join(sheet, "P1/left.png", "P2/right.png", label=headers[0]))
    assert "of the left side" in doubts(join(sheet, label=headers[0], where={"side": "right"}))
    assert labels(join(sheet, label=headers[1], where={"side": "right"})) == {"P2/right.png": "1"}


def test_a_pattern_reads_the_users_own_words_for_sides(join):
    pictures, pattern = ("P1_vasen.png", "P1_oikea.png"), "{patient}_{side}.png"
    assert "differ in side" in doubts(join("patient,label / P1,x", *pictures, pattern=pattern))
    assert labels(join("patient,side,label / P1,Oikea,x", pattern=pattern)) == {"P1_oikea.png": "x"}


@pytest.mark.parametrize(
    "days",
    [("04.03.2019", "08.07.2022"), ("03-04-2019", "07-08-2022"), ("04.03.19", "08.07.22"), ("20190304", "20220708")],
)
def test_visits_are_told_by_the_dates_in_names(join, days):
    early, late = (f"P1_{day}.png" for day in days)
    for pattern in "{patient}_{date}.png", "{patient}_*":
        assert labels(join("patient,date,label / P1,2022-07-08,x", early, late, pattern=pattern)) == {late: "x"}
        assert "scans of 2 visits" in doubts(join("patient,label / P1,x", pattern=pattern))


def test_a_date_that_fits_two_visits_either_way_round_is_not_guessed(join):
    assert "2 visits" in doubts(join("patient,date,label / P1,2022-07-08,x", "P1/07-08-2022.png", "P1/08-07-2022.png"))


def test_a_file_too_broken_to_name_its_patient_gets_a_row_outside_training(join, tree):
    dicom(tree / "a", "P1")
    (tree / "b").write_bytes(dicom(tree / "b", "P1").read_bytes()[:140])
    assert "1 file that cannot be read" in left_over(join("patient,label / P1,x"))
    inspect_cohort(cohort := join("patient,label / P1,x", for_training=False), read_mask=None)
    whole, cut = cohort.cases
    assert cohort.patient_level
    assert (whole.fault, cut.name, cut.label) == (None, "b", None)
    assert cut.fault.count("cut short") == 1


def test_captures_are_scans_only_where_a_visit_has_no_others(join, tree):
    dicom(tree / "scan", "P1")
    dicom(tree / "screen", "P1", **SCREENSHOT)
    dicom(tree / "mammogram", "P1", Modality="MG")
    dicom(tree / "captured", "P2", **SCREENSHOT, SeriesDescription="Breast screening")
    dicom(tree / "page", "P2", **SCREENSHOT, SeriesDescription="Report")
    dicom(tree / "form", "P3", **SCREENSHOT, Modality="OT")
    (tree / "cut.dcm").write_bytes(b"\0" * 200)
    cohort = join("patient,label / P1,x / P2,y / P3,z", "P3/preview.jpg")
    assert labels(cohort) == {"scan": "x", "captured": "y"}
    assert "4 files taken for a screenshot" in left_over(cohort)
    assert "1 file that cannot be read" in left_over(cohort)


def test_an_mr_series_is_one_volume_and_an_ultrasound_series_is_not(join, tree):
    def series(folder, patient, number, description):
        for index in range(3):
            place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "ImagePositionPatient": [0, 0, index]}
            kind = {"SOPClassUID": uid.MRImageStorage, "Modality": "MR", "SeriesDescription": description}
            dicom(folder / f"{number}.{index}", patient, **place, **kind, SeriesInstanceUID=number, PixelSpacing=[1, 1])

    series(tree / "T1", "P1", "1.1", "T1")
    series(tree / "T2", "P1", "1.2", "T2")
    for name in "us/1", "us/2":
        dicom(tree / name, "P1")
    cases = join("patient,label / P1,x", "T1_mask.nii.gz").cases
    assert [(case.name, read_header(case.image).frames, len(case.masks)) for case in cases] == [
        ("T1", 3, 1),
        ("T2", 3, 0),
        ("us/1", 1, 0),
        ("us/2", 1, 0),
    ]
    assert list(labels(join("patient,label / P1,x", where={"series": "t2"}))) == ["T2"]
    assert list(labels(join("patient,label / P1,x", where={"modality": "US"}))) == ["us/1", "us/2"]
    series(tree / "T2", "P2", "1.3", "T2")
    assert "does not have one folder to itself" in join("patient,label / P2,x").all_problems[0]


def test_a_mask_in_the_sheet_is_of_one_scan(join, tree):
    sheet = "patient,mask / P1,tree/outlines/P1.png"
    (case,) = join(sheet, "P1.png", "outlines/P1.png").cases
    assert (case.name, case.masks) == ("P1.png", (tree / "outlines/P1.png",))
    assert "of one scan, but it fits 2" in doubts(join(sheet, "P1/2.png"))


def test_by_the_name_of_a_file_or_folder(join):
    pictures = "a/001.JPG", "a/Drüse\u2013a.png", "b/x.png", "c/x.png", "d/y.png", "d/z.png", "e/w.png"
    cohort = join(
        "image,label / 1,p / drüse\u2013a,q / b\\x.png,r / d,s / D:\\old\\e\\w.png,t / old/x.png,u", *pictures
    )
    assert labels(cohort) == dict(zip(pictures[:3] + pictures[4:], "pqrsst", strict=True))
    assert "fits both 'b/x.png' and 'c/x.png'" in doubts(join("image,label / x.png,p"))


def test_the_header_tells_files_of_one_name_apart(join, tree):
    dicom(tree / "a/IM1", "P1")
    dicom(tree / "b/IM1", "P2")
    assert labels(join("patient,image,label / P2,IM1,x / P1,IM1,y")) == {"b/IM1": "x", "a/IM1": "y"}


def proposed(refusal):
    return re.findall(r'--pattern "(.*?)"', str(refusal.value))


NUMBERED = "patient,label" + "".join(f" / {number},x" for number in range(1, 6))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("scan_{1}_patient_{0}.png", "scan_*_patient_{patient}.png"),
        ("04.03.2021_00{0}.png", "{date}_{patient}.png"),
        ("US {0} left.JPG", "US {patient} {side}.JPG"),
        ("Pat00{0}/IMG_0009.jpg", "Pat{patient}/*"),
        ("00{0}/{1}.png", "{patient}/*"),
    ],
)
def test_a_part_of_a_name_takes_the_pattern_that_the_refusal_proposes(join, name, pattern):
    expected = {name.format(number, 6 - number): str(number) for number in range(1, 6)}
    with pytest.raises(Refusal) as refusal:
        join(NUMBERED, *expected)
    assert proposed(refusal)[0] == pattern
    assert {case.name: case.patient for case in join(NUMBERED, pattern=pattern).cases} == expected


def test_no_proposal_makes_one_person_of_two_groups(join):
    with pytest.raises(Refusal) as refusal:
        join(NUMBERED, "HC_01.png", "SS_01.png")
    assert sorted(proposed(refusal)) == ["HC_{patient}.png", "SS_{patient}.png"]


def test_the_sheet_settles_where_a_field_ends(join):
    pictures, pattern = ("US_2021_P_1_L.png", "US_P_12_R.PNG", "other.png"), "*_{patient}_{side}"
    cohort = join("patient,side,label / P_1,L,a / P_12,R,b", *pictures, pattern=pattern)
    assert labels(cohort) == dict(zip(pictures, "ab", strict=False))
    with pytest.raises(Refusal, match="both as"):
        join("patient,label / P_1,a / 1,b", pattern=pattern)
    with pytest.raises(Refusal, match=r"'\{name\}', which is none of"):
        join("patient,label / P_1,a", pattern="{name}.png")


@pytest.mark.parametrize(
    "pictures",
    [
        ("Pat001/1.png", "Pat002/1.png", "Pat002/2.png", "Pat002/3.png"),
        ("002/1.png", "002/2.png", "001/3.png", "001/4.png", "003/5.png"),
        ("3.png", "4.png", "5/1.png", "5/2.png"),
        ("002/2.png", "099/1.png"),
    ],
)
def test_a_number_that_may_be_a_counter_is_refused(join, pictures):
    with pytest.raises(Refusal, match="may only count the scans"):
        join(NUMBERED, *pictures, columns={"date": ""})


def test_a_row_takes_no_picture_from_another_patients_folder(join):
    cohort = join("patient,image,label / P1,IM1,x / P2,IM2,y", "P1/IM1.png", "P1/IM2.png", "P2/IM3.png")
    assert "row 3: 'P1/IM2.png' is of another patient" in doubts(cohort)


def test_folders_of_classes_name_no_patients(join):
    cohort = join("patient,image,label / 1,a,0 / 2,b,1", "0/a.png", "1/b.png")
    assert labels(cohort) == {"0/a.png": "0", "1/b.png": "1"}


def test_a_two_valued_picture_is_no_scan(join, tree):
    Image.fromarray(NOISE).save(tree / "P1.png")
    Image.fromarray(NOISE > 99).save(tree / "P1_tumor.png")
    cohort = join("patient,label / P1,x", pattern="{patient}*.png")
    assert labels(cohort) == {"P1.png": "x"}
    assert "1 file with only a few values" in left_over(cohort)


@pytest.mark.parametrize("name", ["2021-03-0{0}/{0}.png", "Pat00{0}/{0}.png", "{0}/scan_{1}.png"])
def test_a_folder_for_each_day_or_number_raises_no_doubt(join, name):
    expected = {name.format(number, 10 + number): str(number) for number in range(1, 6)}
    assert {case.name: case.patient for case in join(NUMBERED, *expected).cases} == expected


def test_earlier_results_in_the_tree_are_no_scans(join):
    cohort = join(NUMBERED, "1.png", "runs/a/overlays/case-0001.png", "runs/a/masks/case-0002.png")
    assert labels(cohort) == {"1.png": "x"}
    assert "scan that" not in left_over(cohort)
    assert "scans that" not in left_over(cohort)


def test_a_number_in_image_that_fits_a_folder_and_another_folders_file(join):
    assert "fits both '001/3.png' and '003/1.png'" in doubts(join("image,label / 3,x", "001/3.png", "003/1.png"))
    assert labels(join("image,label / 003,x / 4,y", "004/4.png")) == {"003/1.png": "x", "004/4.png": "y"}


def test_the_log_of_a_doubtful_row_names_no_folder(join, tree):
    dicom(tree / "Meier/IM1", "P1", AccessionNumber="A1")
    dicom(tree / "O'Brien/IM1", "P2")
    for sheet in "image / IM1", "accession,patient / A1,P2":
        (case,) = join(sheet).cases
        assert "Meier" in case.fault
        assert not {"Meier", "Brien"} & set(re.findall(r"\w+", public_failure(case, case.fault)))


def test_folders_say_whose_a_scan_is_where_an_anonymiser_has_given_all_one_identifier(join, tree):
    dicom(tree / "1/IM1", "1", StudyInstanceUID="1.1")
    dicom(tree / "2/IM1", "1", StudyInstanceUID="1.2")
    assert labels(join("patient,label / 1,x / 2,y")) == {"1/IM1": "x", "2/IM1": "y"}


def test_an_archives_own_numbering_is_not_taken_for_patients(join, tree):
    dicom(tree / "00000001/IM1", "X1")
    dicom(tree / "1.2.840.7/1.2.840.8", "X2")
    with pytest.raises(Refusal, match="No row of"):
        join("patient,label / 1,x / 2,y")


def test_a_patients_folder_does_not_stand_in_for_a_missing_accession_number(join):
    cohort = join("patient,accession,label / P1,A1,x / P2,A9,y", "P1/A1/1.png", "P2/A2/1.png")
    assert labels(cohort) == {"P1/A1/1.png": "x"}


def test_refusals_name_the_option(join, tree):
    with pytest.raises(Refusal, match=r"header seems to be 'MRN,label'.*--column patient=NAME"):
        join("MRN,label / 1,x", "a/1.png")
    with pytest.raises(Refusal, match="are for a table"):
        read_cohort(tree, DataOptions(images=tree))
    with pytest.raises(Refusal, match="is no table"):
        read_inputs([tree], DataOptions(images=tree))
    join("patient / 1")
    with pytest.raises(Refusal, match="is not a folder"):
        read_cohort(tree.parent / "sheet.csv", DataOptions(images=tree / "absent"))


def test_a_comma_between_thousands_is_no_decimal_comma(join):
    cohort = join("patient;label / 999;a / 1,001;b / 1.001;c", "999.png", "1001.png", "1.001.png")
    assert labels(cohort) == {"999.png": "a", "1001.png": "b", "1.001.png": "c"}


def test_a_label_of_one_side_needs_no_twin_column_to_be_doubted(join):
    sheet = "patient,GradeLeft / P1,1 / P2,0"
    assert "--where side=left" in doubts(join(sheet, "P1/right.png", "P2/left.png", label="GradeLeft"))
    assert labels(join(sheet, label="GradeLeft", where={"side": "left"})) == {"P2/left.png": "0"}


@pytest.mark.parametrize(
    ("left", "right"), [("lewa", "prawa"), ("sol", "sağ"), ("αριστερά", "δεξιά"), ("좌측", "우측")]
)
def test_scans_that_differ_in_side_are_noticed_in_other_languages(join, left, right):
    cohort = join("patient,label / P1,x", f"P1_{left}.png", f"P1_{right}.png", pattern="{patient}_*")
    assert "differ in side" in doubts(cohort)
