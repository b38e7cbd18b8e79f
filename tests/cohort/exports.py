"""A hospital's files: DICOM objects, and a whole PACS export with the sheet that goes with it."""

from datetime import date
from unicodedata import normalize

import numpy as np
import openpyxl
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.fileset import FileSet

from tests.support import read_rows, write_rows

SCREENSHOT = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "ConversionType": "WSD"}
NOISE = np.random.default_rng(0).integers(0, 256, (8, 12), dtype=np.uint8)


def dicom(path, patient, day="20210304", *, pixels=NOISE, **tags):
    dataset = Dataset()
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": uid.UltrasoundImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "StudyInstanceUID": uid.generate_uid(entropy_srcs=[patient, day]),
            "SeriesInstanceUID": "1.2.3",
            "Modality": "US",
            "PatientName": "Secret^Name",
            "PatientID": patient,
            "StudyDate": day,
        }
        | tags
    )
    if pixels is not None:
        dataset.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_export(table, folder, *, first=1):
    """The scans of a simulated cohort as an export, a typed sheet for it, and a clean table of the same cases.

    Each patient has a left and a right scan, the first two patients on two visits. The sheet has lost the zeros of
    its identifiers and names one patient too many, and the export has one scan of someone else.
    """
    export, twin, rows = folder / "PACS Übergabe", [], []
    for index, source in enumerate(read_rows(table)):
        visit, side = index // 2, ("left", "right")[index % 2]
        number, day = first + (visit // 2 if visit < 4 else visit), date(2021, 1 + visit % 12, 13)
        patient, stamp = f"{number:06d}", f"{day:%Y%m%d}"
        study = export / normalize("NFD", f"Müller 张 {number}") / f"ST{visit}"
        tags = [
            {"Laterality": side[0].upper()},
            {"ImageLaterality": side[0].upper(), "StudyDescription": "US neck, left"},
            {"SeriesDescription": f"{('LT', 'RT')[index % 2]} PAROTID L12-5"},
            {"ImageComments": f"Parotis {('links', 'rechts')[index % 2]}", **SCREENSHOT},  # a PACS that captures scans
        ][visit % 4]
        pixels = np.asarray(Image.open(table.parent / source["image"]).convert("L"))
        scan = dicom(
            study / (f"1.2.840.{index}" if visit % 2 else f"IM{index % 2}"), patient, stamp, pixels=pixels, **tags
        )
        (mask := scan.with_name(f"{scan.name}_mask.png")).write_bytes((table.parent / source["mask"]).read_bytes())
        # The sides differ in their labels, so that a mix-up would show.
        label = ("benign", "malignant")[(visit + index) % 2]
        twin.append({"image": scan, "mask": mask, "label": label, "patient": patient})
        rows.append([number, side[0].upper(), day, label.title() + " " * (index % 3) if index > 19 else label])
        if side == "left":
            saved = {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]} if "SOPClassUID" in tags else {}
            dicom(study / "SC0", patient, stamp, Laterality="L", **SCREENSHOT, **saved)
            dicom(study / "SR0", patient, stamp, pixels=None, SOPClassUID=uid.BasicTextSRStorage, Modality="SR")
            dicom(study / "DOC0", patient, stamp, pixels=None, SOPClassUID=uid.EncapsulatedPDFStorage, Modality="DOC")
            for name in "Thumbs.db", f"._{scan.name}", "._photo.png", "report.pdf":
                (study / name).write_bytes(b"%PDF\0\5\26\7")
    FileSet().write(export)
    dicom(export / "Someone Else" / "IM0", "999999", Laterality="L")
    book = openpyxl.Workbook()
    book.active.append(["MRN", "Consent"])
    sheet = book.create_sheet("Befunde")
    for row in ["Salivary study"], [], ["MRN", "Seite", "Date", "Diagnosis"], *rows, [], [888, "L", day, "benign"]:
        sheet.append(row)
    book.save(folder / "sheet.xlsx")
    return folder / "sheet.xlsx", export, write_rows(folder / "twin.csv", twin)
