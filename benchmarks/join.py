"""Time --images on a made-up export, beside pydicom alone: python benchmarks/join.py [FILES]"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
from pydicom import examples

from sonocad.cohort import DataOptions, read_cohort

_PER_PATIENT = 10


def write_export(folder: Path, count: int) -> Path:
    """Copies of a real scanner's header, with few pixels. Gives the sheet, which has a row for each side."""
    scan = examples.palette_color
    scan.Rows = scan.Columns = 8
    scan.PixelData = np.zeros((8, 8), np.uint8).tobytes()
    rows = ["patient,side,date,label"]
    for index in range(count):
        patient, number = divmod(index, _PER_PATIENT)
        scan.PatientID, scan.StudyDate, scan.Laterality = f"{patient:07d}", "20210331", "LR"[number % 2]
        (own := folder / "export" / f"PA{patient}").mkdir(parents=True, exist_ok=True)
        scan.save_as(own / f"IM{number}")
        if number < 2:
            rows.append(f"{patient},{scan.Laterality},2021-03-31,{number}")
    (sheet := folder / "sheet.csv").write_text("\n".join(rows))
    return sheet


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as work:
        sheet, export = write_export(Path(work), count), Path(work) / "export"
        start = time.process_time()
        for file in export.glob("*/*"):
            pydicom.dcmread(file, stop_before_pixels=True)
        headers = time.process_time() - start
        cases = read_cohort(sheet, DataOptions(images=export)).cases
        joined = time.process_time() - start - headers
    right = sum(case.label == str(int(case.name[-1]) % 2) for case in cases)
    print(f"{right:,} of {count:,} scans joined rightly in {joined:.1f} s of CPU, {joined / headers:.1f} x pydicom's")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
