import pytest
from PIL import Image

from sonocad.cohort import DataOptions, read_inputs
from tests.cohort.exports import NOISE, SCREENSHOT, dicom


def test_a_folder_without_a_sheet_counts_what_it_passes_over(tmp_path, caplog):
    dicom(tmp_path / "ST1/scan", "P1")
    dicom(tmp_path / "ST1/screen", "P1", **SCREENSHOT)
    dicom(tmp_path / "ST2/captured", "P2", **SCREENSHOT)
    dicom(tmp_path / "ST2/letter", "P2", **SCREENSHOT | {"ConversionType": "SD"})
    for name in "Screenshot 1.png", "a.jfif", "loop.AVI", "face_mask.png", "earlier/overlays/case-0001.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(NOISE).save(tmp_path / name, "JPEG")
    cases = read_inputs([tmp_path])
    assert [(case.image.name, case.fault) for case in cases] == [
        (name, None) for name in ("a.jfif", "Screenshot 1.png", "scan", "captured")
    ]
    for words in "2 files taken for a screenshot", "1 file named like a mask", "1 file in a format":
        assert words in caplog.text
    (tmp_path / "cases.csv").write_text("image\na.jfif\n")
    assert len(read_inputs([tmp_path])) == 1
    assert "Left out: 3 of the folder's scans" in caplog.messages[-1]


@pytest.mark.parametrize(("patients", "modality"), [("ABC", "OT"), (["ANON"] * 3, "US")])
def test_captures_of_other_visits_are_scans_in_a_plain_folder(tmp_path, patients, modality):
    for index, patient in enumerate(patients):
        kind = SCREENSHOT | {"Modality": modality} if index else {}
        dicom(tmp_path / str(index), patient, StudyInstanceUID=f"1.{index}", **kind)
    assert len(read_inputs([tmp_path])) == 3


def test_a_row_that_a_filter_removes_is_not_called_unlisted(tmp_path, caplog):
    for name in "a", "b":
        dicom(tmp_path / name, name)
    (tmp_path / "cases.csv").write_text("image,joint\na,MCP\nb,PIP\n")
    assert len(read_inputs([tmp_path], DataOptions(where={"joint": "MCP"}))) == 1
    assert "does not list" not in caplog.text
