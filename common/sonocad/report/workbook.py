"""All of a report's tables as one workbook."""

import io
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from sonocad.files import atomic

_WIDEST = 45


def write_workbook(path: Path, tables: Mapping[str, Sequence[Sequence[Any]]]) -> None:
    """One sheet for each table, whose first row is its header. Equal tables give equal bytes."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Font
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook()
    book.remove(book.worksheets[0])
    book.properties.creator = "sonocad"
    book.properties.created = book.properties.modified = datetime(1980, 1, 1)
    for name, rows in tables.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([ILLEGAL_CHARACTERS_RE.sub(" ", one) if isinstance(one, str) else one for one in row])
        for column in sheet.columns:
            for cell in column:
                if isinstance(cell.value, str):
                    cell.data_type = "s"  # A class such as =3 is no formula.
                elif isinstance(cell.value, float):
                    cell.number_format = "0.000"
            column[0].font = Font(bold=True)
            longest = max(len(cell.value) if isinstance(cell.value, str) else 7 for cell in column)
            sheet.column_dimensions[column[0].column_letter].width = min(longest + 3, _WIDEST)
        sheet.freeze_panes = "B2"
    stream = io.BytesIO()
    ExcelWriter(book, ZipFile(stream, "w")).save()
    with atomic(path) as partial, ZipFile(stream) as dated, ZipFile(partial, "w") as undated:
        for entry in dated.namelist():
            undated.writestr(ZipInfo(entry), dated.read(entry), ZIP_DEFLATED)
