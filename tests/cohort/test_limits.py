import json
import subprocess
import sys
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

READ = """
import json, resource, sys, time
from pathlib import Path
from sonocad.cohort import read_cohort
from sonocad.errors import Refusal
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
found = {}
for path in Path(sys.argv[1]).iterdir():
    start = time.process_time()
    try:
        outcome = f"{len(read_cohort(path).cases)} cases"
    except Refusal as refusal:
        outcome = str(refusal)
    found[path.name] = outcome, time.process_time() - start
print(json.dumps(found))
"""


def write_workbook(path, more_rows):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "image", "a.png"
    book.save(plain := path.parent.parent / "plain.xlsx")
    with ZipFile(plain) as source, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name in source.namelist():
            head, end, tail = source.read(name).partition(b"</sheetData>")
            with archive.open(name, "w") as part:
                part.writelines([head, *(more_rows if end else ()), end, tail])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_vast_tables_are_refused_or_read_within_a_gigabyte(tmp_path, record_property):
    (folder := tmp_path / "tables").mkdir()
    write_workbook(folder / "bomb.xlsx", [b" " * 2**20] * 200)
    write_workbook(folder / "styled.xlsx", [b"".join(b'<row r="%d" ht="20"/>' % row for row in range(3, 10**6))])
    write_workbook(folder / "far.xlsx", [b'<row r="1048576"><c r="XFD1048576" s="0"/></row>'])
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(4 * 2**30)
    for name, content in {
        "line.csv": "image\n" + "," * 40_000_000,
        "rows.csv": "image\n" + "a.png\n" * 100_000,
        "columns.csv": "image" + ",a" * 2_000,
        "cells.csv": "image" + ",a" * 999 + "\n" + ("a.png" + ",1" * 999 + "\n") * 2_000,
        "padded.csv": "image,label\na.png,1\n" + ",\n" * 1_000_000,
    }.items():
        (folder / name).write_text(content)
    expected = {
        "bomb.xlsx": "limit of 50 MB, unpacked",
        "styled.xlsx": "limit of 100,000 rows",
        "far.xlsx": "1 cases",
        "huge.csv": "limit of 50 MB",
        "line.csv": "limit of 100,000 characters in a row",
        "rows.csv": "limit of 100,000 rows",
        "columns.csv": "limit of 2,000 columns",
        "cells.csv": "limit of 2,000,000 cells",
        "padded.csv": "1 cases",
    }
    environment = {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
    found = json.loads(subprocess.check_output([sys.executable, "-c", READ, folder], env=environment))
    for name, (outcome, seconds) in found.items():
        record_property(name, seconds)
        assert expected.pop(name) in outcome
    assert not expected
