from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonocad.cohort import DataOptions, read_cohort
from sonocad.cohort.tables.table import read_table
from sonocad.csv_file import write_csv
from sonocad.errors import Refusal

CLEAN = "image,label,patient,spacing_mm\nscans/a.png,1,007,0.25\nscans/é.png,0,8,0.5\n"
EXPECTED = [("a.png", "1", "007", 0.25), ("é.png", "0", "8", 0.5)]


def read(path, **options):
    cohort = read_cohort(path, DataOptions(**options))
    assert cohort.all_problems == []
    assert {case.image.parent for case in cohort.cases} == {path.parent / "scans"}
    return [(case.image.name, case.label, case.patient, case.spacing_mm) for case in cohort.cases]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode(),
        CLEAN.replace(",", ";").replace("0.", "0,").encode(),
        CLEAN.replace(",", " , ").encode(),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("0.25", "0.25 mm").replace(",1,", ",1\0,").encode(),
        CLEAN.replace(",1,", ",1.0,").replace(",8,", ",8.0,").encode(),
        CLEAN.replace("image,label,patient,spacing_mm", '"Image",LABEL,Patient,Spacing mm').encode(),
        f"My study; second export,,,\n\n{CLEAN},,,\n\n".encode(),
        f"Image,list of 2021\n{CLEAN}".encode(),
        f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
        CLEAN.replace(",", ";").replace("0.", "0,").replace("_mm", "_mm;size, mm").encode(),
        CLEAN.replace("_mm", "_mm,Grade (0=none; 1=mild)").encode(),
        CLEAN.replace("image,", '"\nimage",').replace("spacing_mm", '"spacing\nmm"').encode(),
        CLEAN.replace("\nscans/é", "\nimage,label,patient,spacing_mm\nscans/é").encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "cases.csv").write_bytes(content)
    assert read(tmp_path / "cases.csv") == EXPECTED


@pytest.mark.parametrize(
    ("encoding", "name", "label"),
    [
        ("cp1252", "glándula", "sí"),
        ("cp1252", "Drüse", "bösartig"),
        ("cp1251", "железа", "норма"),
        ("gb18030", "腮腺", "恶性"),
    ],
)
def test_the_encodings_that_excel_saves(tmp_path, encoding, name, label):
    rows = "".join(f"{name}_{index}.png,{label}\r\n" for index in range(60))
    (tmp_path / "cases.csv").write_bytes(f"image,label\r\n{rows}".encode(encoding))
    case = read_cohort(tmp_path).cases[0]
    assert (case.name, case.label) == (f"{name}_0.png", label)


@pytest.mark.parametrize(("encoding", "label"), [("utf-8", "腮腺"), ("utf-8", "да"), ("gb18030", "恶性")])
def test_short_labels_among_paths(tmp_path, encoding, label):
    (tmp_path / "cases.csv").write_text(
        "image,label\n" + "".join(f"scans/{i}.png,{label}\n" for i in range(60)), encoding
    )
    assert {case.label for case in read_cohort(tmp_path).cases} == {label}


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1250", "łagodny"), ("windows-1253", "καλοήθης"), ("Shift-JIS", "良性"), ("cp949", "양성"), ("latin1", "sí")],
)
def test_a_table_that_is_not_unicode_shows_its_labels_beside_the_option(tmp_path, encoding, label, caplog):
    (tmp_path / "cases.csv").write_text(f"image,label\na.png,{label}\n", encoding)
    (case,) = read_cohort(tmp_path).cases
    assert f"read as: {case.label}." in caplog.records[0].getMessage()
    assert "--encoding" in caplog.text
    assert read_cohort(tmp_path, DataOptions(encoding=encoding)).cases[0].label == label


def test_an_encoding_does_not_garble_unicode(tmp_path, caplog):
    (tmp_path / "cases.csv").write_text("image,label\na.png,łagodny\n", "utf-8")
    assert read_cohort(tmp_path, usual=DataOptions(encoding="cp1250")).cases[0].label == "łagodny"
    assert not caplog.text
    with pytest.raises(Refusal, match="--encoding 'polish' is not known"):
        read_cohort(tmp_path, DataOptions(encoding="polish"))


def test_a_header_that_wraps_or_lacks_a_name_is_found(tmp_path):
    (path := tmp_path / "cases.csv").write_text('"Patient\nID";label\nP1;x\n')
    assert read_table(path, key_columns=["Patient ID"]).rows == {2: {"patient_id": "P1", "label": "x"}}
    path.write_text(",patient,label\n0,P1,patient\n")
    assert read_table(path, key_columns=["patient"]).rows == {2: {"patient": "P1", "label": "patient"}}


def test_a_table_of_one_column(tmp_path):
    (tmp_path / "cases.csv").write_text("image\na; b.png\nc, d.png\n")
    assert [case.name for case in read_cohort(tmp_path).cases] == ["a; b.png", "c, d.png"]


def test_a_path_finds_the_folder_that_a_mac_has_named(tmp_path):
    (image := tmp_path / normalize("NFD", "Drüse 腮腺") / "a.png").parent.mkdir()
    image.touch()
    (tmp_path / "cases.csv").write_text("image\nDrüse 腮腺\\a.png\n", "utf-8-sig")
    assert read_cohort(tmp_path).cases[0].image.samefile(image)


def test_an_identifier_that_a_spreadsheet_has_rounded_is_a_fault(tmp_path):
    (tmp_path / "cases.csv").write_text("image;patient\na.png;1,23457E+11\nb.png;123456789012\n")
    (problem,) = read_cohort(tmp_path).all_problems
    assert "row 2: `patient` has lost digits" in problem
    (tmp_path / "cases.csv").write_text("image;patient\na.png;1,000\nb.png;1\n")
    assert "thousands or decimals" in read_cohort(tmp_path).all_problems[0]


@given(st.lists(st.text("=+-@'\",;1a腮 ", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_our_own_csv_files_read_back_as_they_were(tmp_path_factory, texts):
    write_csv(path := tmp_path_factory.mktemp("csv") / "a.csv", [["image", "=x"], *([text, text] for text in texts)])
    assert list(read_table(path, key_columns=["image"]).rows.values()) == [{"image": t, "=x": t} for t in texts]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cases.csv", "file,label\na.png,1\n", "no column 'image'.*--column image=NAME"),
        ("cases.csv", "image,label,Label\na.png,1,0\n", "2 columns named 'label'"),
        ("cases.csv", "image,spacing_mm\na.png,0,25\n", "row 2: has more cells"),
        ("cases.csv", "image,label\n", "holds no scans"),
        ("cases.csv", "", "no column 'image'"),
        ("cases.xlsx", "image,label\n", "cannot be read as a table"),
        ("cases.csv", 'image,label\na.png,1\nb.png,"0\nc.png,1\n', "row 3: a cell opens a quotation mark"),
        ("cases.csv", "My study\nMRN;Grade\n7;1\n", "header seems to be 'MRN;Grade'.*--images"),
        ("cases.xls", "", r"\.xls format.*Save it as xlsx"),
        ("scan.png", "", "is not a table"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(Refusal, match=message):
        read_cohort(tmp_path / name)
