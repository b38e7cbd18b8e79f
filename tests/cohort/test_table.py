from datetime import datetime

import openpyxl
import pytest

from sonocad.cohort import DataOptions, read_cohort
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
        CLEAN.replace(",1,", ",1.0,").replace(",8,", ",8.0,").encode(),
        CLEAN.replace("image,label,patient,spacing_mm", '"Image",LABEL,Patient,Spacing mm').encode(),
        f"My study; second export,,,\n\n{CLEAN},,,\n\n".encode(),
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


def test_xlsx_with_the_users_own_columns_on_a_later_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    sheet.append(["File name", "Grade", "MRN", "spacing_mm", "date"])
    sheet.append(["scans/a.png", 1.0, "007", 0.25, datetime(2024, 2, 1)])
    sheet.append(["scans/é.png", 0, 8, 0.5])
    book.save(path := tmp_path / "cases.xlsx")
    options = {"label": "grade", "columns": {"image": "File name", "patient": "MRN"}}
    assert read(path, **options) == EXPECTED
    assert read_cohort(path, DataOptions(**options)).cases[0].date == "2024-02-01"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cases.csv", "file,label\na.png,1\n", "no column 'image'.*--column image=NAME"),
        ("cases.csv", "image,label,Label\na.png,1,0\n", "2 columns named 'label'"),
        ("cases.csv", "image,spacing_mm\na.png,0,25\n", "row 2: has more cells"),
        ("cases.csv", "image,label\n", "holds no scans"),
        ("cases.csv", "", "no column 'image'"),
        ("cases.xlsx", "image,label\n", "cannot be read as a table"),
        ("scan.png", "", "is not a table"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(Refusal, match=message):
        read_cohort(tmp_path / name)
