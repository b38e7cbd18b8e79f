import numpy as np
import pytest
from PIL import Image

from sonocad.cohort import DataOptions, read_cohort, read_inputs
from tests.cohort.exports import NOISE, SCREENSHOT, dicom


def test_a_folder_without_a_sheet_counts_what_it_passes_over(tmp_path, caplog):
    dicom(tmp_path / "ST1/scan", "P1")
    dicom(tmp_path / "ST1/screen", "P1", **SCREENSHOT)
    dicom(tmp_path / "ST2/captured", "P2", **SCREENSHOT)
    dicom(tmp_path / "ST2/letter", "P2", **SCREENSHOT | {"ConversionType": "SD"})
    for name in "Screenshot 1.png", "a.jfif", "loop.GIF", "face_mask.png", "earlier/overlays/case-0001.png":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(NOISE).save(tmp_path / name, "JPEG")
    cases = read_inputs([tmp_path])
    assert [(case.image.name, case.fault) for case in cases] == [
        (name, None) for name in ("a.jfif", "Screenshot 1.png", "scan", "captured")
    ]
    for words in "2 files taken for a screenshot", "1 file taken for a mask", "1 file in a format":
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


@pytest.mark.parametrize(
    ("image", "mask", "labelled"),
    [
        ("images/{1}.png", "masks/{1}.png", False),
        ("{0}/images/{1}.JPG", "{0}/annotations/{1}.PNG", True),
        ("Images/{0}/{1}.png", "Labels/{0}/{1}_mask.png", True),
        ("images/{0}/{1}.png", "masks/{1}.json", True),
        ("images/{1}.png", "masks/{0}/{1}.png", False),
        ("{0}/image/{1}.png", "{0}/mask/{1}.png", True),
        ("{0}/{1}.png", "{0}/masks/{1}.png", True),
        ("scans/{1}.png", "masks/{1}.png", False),
        ("{0}/{1}.png", "{0}/{1}.roi", True),
        ("train/images/{0}/{1}.png", "train/masks/{0}/{1}.png", True),
    ],
)
def test_a_folder_of_images_pairs_with_one_of_masks(tmp_path, image, mask, labelled):
    names = [("benign", 1), ("benign", 10), ("cyst", 20)]
    for file in (tmp_path / layout.format(*name) for name in names for layout in (image, mask)):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(NOISE).save(file, "PNG")
    cohort = read_cohort(tmp_path)
    assert cohort.all_problems + cohort.unmatched == []
    assert [(case.name, case.masks, case.label) for case in cohort.cases] == [
        (image.format(*name), (tmp_path / mask.format(*name),), name[0] if labelled else None) for name in names
    ]


def test_a_mask_that_fits_two_scans_goes_to_neither(tmp_path):
    for name in "images/a/1.png", "images/b/1.png", "masks/1.png":
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(NOISE).save(tmp_path / name)
    cohort = read_cohort(tmp_path)
    assert [case.masks for case in cohort.cases] == [(), ()]
    assert cohort.unmatched[0].places == [str(tmp_path / "masks/1.png")]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_two_valued_picture_is_no_scan(tmp_path, suffix):
    disc = np.hypot(*np.ogrid[-50:50, -60:60]) < 20
    dark = np.random.default_rng(0).integers(0, 60, disc.shape) * disc
    dark[:3, :9] = 255
    Image.fromarray(dark.astype(np.uint8)).save(tmp_path / f"scan.{suffix}")
    Image.fromarray(disc.astype(np.uint8) * 255).save(tmp_path / f"scan_gt.{suffix}")
    assert [case.name for case in read_cohort(tmp_path).cases] == [f"scan.{suffix}"]


def test_a_mask_of_several_labels_is_no_scan(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "1.png")
    Image.fromarray(NOISE // 64).save(tmp_path / "1_seg.png")
    assert [case.name for case in read_cohort(tmp_path).cases] == ["1.png"]


def test_a_mask_does_not_go_to_its_namesake_in_another_class(tmp_path):
    for name in "images/benign/7.png", "images/cyst/8.png", "masks/cyst/7.png":
        (tmp_path / name).parent.mkdir(parents=True)
        Image.fromarray(NOISE).save(tmp_path / name)
    assert [case.masks for case in read_cohort(tmp_path).cases] == [(), ()]


def test_labelmes_file_beside_a_scan_is_its_mask_and_other_json_is_not(tmp_path):
    for name, text in ("1", '{"version": "5.4.1", "flags": {}, "shapes": []}'), ("2", '{"probe": "L12"}'):
        Image.fromarray(NOISE).save(tmp_path / f"{name}.png")
        (tmp_path / f"{name}.json").write_text(text)
    assert [case.masks for case in read_cohort(tmp_path).cases] == [(tmp_path / "1.json",), ()]
