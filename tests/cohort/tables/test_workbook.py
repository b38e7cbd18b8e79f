from datetime import datetime
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.styles import Font

from sonocad.cohort import DataOptions, read_cohort
from sonocad.errors import Refusal


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def read(tmp_path):
    def read(book, *columns, edit=(b"", b""), **options):
        book.save(tmp_path / "saved.xlsx")
        with ZipFile(tmp_path / "saved.xlsx") as saved, ZipFile(tmp_path / "cases.xlsx", "w") as edited:
            for name in saved.namelist():
                edited.writestr(name, saved.read(name).replace(*edit))
        cases = read_cohort(tmp_path / "cases.xlsx", DataOptions(**options)).cases
        return [tuple(getattr(case, column) for column in columns) for case in cases]

    return read


def test_the_users_own_columns_on_a_later_sheet(read):
    header = ["File name", "Grade", "MRN", "spacing_mm", "date"]
    rows = [["a.png", 1.0, "007", 0.1 + 0.2, datetime(2024, 2, 1, 8, 15), "a note"], [], ["é.png", 0, 8]]
    book = book_of(Notes=[["Notes"]], Data=[["My study"], header, *rows])
    options = {"label": "grade", "columns": {"image": "File name", "patient": "MRN"}}
    assert read(book, "name", "label", "patient", "spacing_mm", "date", **options) == [
        ("a.png", "1", "007", 0.3, "2024-02-01"),
        ("é.png", "0", "8", None, None),
    ]


def test_several_sheets_need_a_choice_unless_the_others_are_hidden(read):
    book = book_of(Udine=[["image"], ["a.png"]], Milan=[["image"], ["b.png"]])
    with pytest.raises(Refusal, match=r"2 sheets: Udine, Milan.*--sheet"):
        read(book, "name")
    with pytest.raises(Refusal, match=r"no sheet 'Rome'\. Its sheets are Udine, Milan"):
        read(book, "name", sheet="Rome")
    assert read(book, "name", sheet="milan") == [("b.png",)]
    book["Milan"].sheet_state = "hidden"
    assert read(book, "name") == [("a.png",)]


@pytest.mark.parametrize(("style", "shown"), [("General", "7"), ("000", "007"), ('"P"0000', "P0007"), ("0.00", "7")])
def test_an_identifier_is_what_its_cell_shows(read, style, shown):
    book = book_of(Data=[["image", "patient"], ["a.png", 7]])
    book["Data"]["B2"].number_format = style
    assert read(book, "patient") == [(shown,)]


def test_a_formula_gives_its_stored_result_or_a_fault(read):
    book = book_of(Data=[["image", "label", "note"], ["a.png", "=1+1", "=2+2"], ["b.png", "#REF!"]])
    assert all("`label` is a formula without a result" in fault for (fault,) in read(book, "fault"))
    assert read(book, "label", "fault", "extra", edit=(b"1+1</f>", b"1+1</f><v>2</v>"))[0] == ("2", None, {})
    empty_text = b'<c r="B2">', b'<c r="B2" t="str">'
    assert read(book, "label", "fault", edit=empty_text)[0] == (None, None)


def test_merged_cells_hold_for_all_their_rows_and_name_two_tiers_of_header(read):
    header = [["image", "patient", "Grade"], [None, None, "reader 1", "reader 2"]]
    book = book_of(Data=[["Title"], *header, ["a.png", "007", 1, 2], ["b.png", None, 3], ["c.png", "8", 0, 1]])
    for cells in "A1:D1", "A2:A3", "B2:B3", "C2:D2", "B4:B5", "C5:D5":
        book["Data"].merge_cells(cells)
    assert read(book, "patient", "label", label="Grade reader 2") == [("007", "2"), ("007", "3"), ("8", "1")]


def test_the_declared_range_does_not_matter(read):
    book = book_of(Data=[["image"], ["a.png"], ["b.png"]])
    assert read(book, "name", edit=(b'ref="A1:A3"', b'ref="A1:A2"')) == [("a.png",), ("b.png",)]
    book["Data"]["XFD1"].font = Font(bold=True)
    assert read(book, "name") == [("a.png",), ("b.png",)]
