"""Predictions with known values, exported and read back by other programs."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import Dataset, uid

from sonocad.cohort import Case, Task
from sonocad.images import load_mask, read_header, write_mask, write_volume_mask
from sonocad.inference import Prediction, readings
from sonocad.integrations.dicom import Maker, export_dicom
from tests.integrations.dicom.readers import errors, report, seg_masks, tool, values

TASK = Task(classes=("benign", "malignant"), positive="malignant")
CINE = {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage}


def said(p=0.75, **more):
    predicted = TASK.classes[p >= 0.5]
    return Prediction(**{"probabilities": [1 - p, p], "predicted": predicted, "threshold": 0.5} | more)


@pytest.fixture
def export(tmp_path):
    def run(image, *rows, task=TASK, simulated=False):
        """Each row is (frame, mask, prediction). Gives the segmentation and the report."""
        cases = []
        for number, (frame, mask, prediction) in enumerate(rows, 1):
            cases.append(Case(name="", image=image, where="", frame=frame, code=f"case-{number}"))
            if mask is not None:
                prediction.mask_area = int(mask.sum())
                prediction.mask_file = f"{number}.{'png' if mask.ndim == 2 else 'nii.gz'}"
                if mask.ndim == 2:
                    write_mask(tmp_path / prediction.mask_file, mask, numbered=bool(prediction.structures))
                else:
                    write_volume_mask(tmp_path / prediction.mask_file, mask, image=image)
                    prediction.slices = len(mask)
        (reading,) = readings(cases, [row[2] for row in rows], task)
        maker = Maker(bundle="breast", digest="ab" * 32, simulated=simulated)
        assert export_dicom(tmp_path, reading, maker=maker, guided=False)
        return [file and tmp_path / file for file in (reading.key[1].seg_file, reading.key[1].sr_file)]

    return run


def instance(path):
    return pydicom.dcmread(path).SOPInstanceUID


def test_a_still(export, write_dicom, grey, tmp_path):
    image, mask = write_dicom(tmp_path / "a.dcm", grey, PixelSpacing=[0.2, 0.3]), grey > 150
    seg, sr = export(image, (None, mask, said(diameter_mm=12.5, area_mm2=40.25, box=(3, 5, 30, 11), box_score=0.625)))
    assert errors(seg, sr) == []
    assert tool("dcentvfy", image, seg, sr).stderr.count("Error") == 0
    np.testing.assert_array_equal(seg_masks(seg, tmp_path), [mask])
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(str(seg))) > 0, [mask])
    assert set(values(seg, "ReferencedSOPInstanceUID")) == {instance(image)}
    diagnosis, outline, box = report(sr).values()
    assert (diagnosis["Diagnosis"], diagnosis["Target found"]) == ("malignant", "Yes")
    assert (diagnosis["Probability of benign"], diagnosis["Probability of malignant"]) == (0.25, 0.75)
    assert diagnosis["Source of Measurement"] == outline["Source Image for Segmentation"] == (instance(image), None)
    assert (outline["Long axis"], outline["Area"], outline["Referenced Segment"][0]) == (12.5, 40.25, instance(seg))
    assert box["Image Region"] == ("3/5,30/5,30/11,3/11,3/5", (instance(image), None))
    assert box["Detection score"] == 0.625
    for file in seg, sr:
        assert set(values(file, "StudyInstanceUID")) == {"1.2.2"}
        assert (values(file, "PatientName"), values(file, "PatientID")) == (["Secret^Name"], ["007"])
        assert values(file, "ContentQualification") == ["RESEARCH"]
        assert values(file, "SeriesDescription")[0].startswith("RESEARCH ONLY")
        assert b"simulated" not in file.read_bytes()


def test_an_empty_mask_from_a_simulated_model(export, write_dicom, grey, tmp_path):
    seg, sr = export(write_dicom(tmp_path / "a.dcm", grey), (None, grey < 0, said(0.1)), simulated=True)
    assert errors(seg, sr) == []
    np.testing.assert_array_equal(seg_masks(seg, tmp_path), np.zeros((1, 24, 40)))
    assert {name: group["Target found"] for name, group in report(sr).items()} == {"Diagnosis": "No"}
    assert all("simulated" in values(file, "SeriesDescription")[0] for file in (seg, sr))
    assert "simulated scans" in tool("dsrdump", "+Pl", sr).stdout


def test_a_model_without_masks(export, write_dicom, grey, tmp_path):
    seg, sr = export(write_dicom(tmp_path / "a.dcm", grey), (None, None, said()))
    assert (seg, errors(sr)) == (None, [])
    assert report(sr).keys() == {"Diagnosis"}
    assert "Target found" not in report(sr)["Diagnosis"]


def test_a_model_without_classes(export, write_dicom, grey, tmp_path):
    seg, sr = export(write_dicom(tmp_path / "a.dcm", grey), (None, grey > 150, Prediction()), task=Task())
    assert errors(seg, sr) == []
    assert "Diagnosis" not in report(sr)["Diagnosis"]
    assert report(sr)["Outline"]["Referenced Segment"][0] == instance(seg)


def test_a_cine_whose_frames_end_within_a_byte(export, write_dicom, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 17, 23), dtype=np.uint8)
    image, masks = write_dicom(tmp_path / "a.dcm", pixels, **CINE), pixels > [[[200]], [[255]], [[0]], [[99]], [[0]]]
    rows = [
        (3, masks[3], said(0.75, diameter_mm=9.0, box=(1, 2, 3, 4), box_score=0.5)),
        (0, masks[0], said(0.5, diameter_mm=4.0)),
        (1, masks[1], said(0.0)),
        (2, None, Prediction(error="broken")),
    ]
    seg, sr = export(image, *rows)
    assert errors(seg, sr) == []
    np.testing.assert_array_equal(seg_masks(seg, tmp_path), masks[[0, 1, 3]])
    assert values(seg, "ReferencedFrameNumber") == ["1", "2", "4"]
    diagnosis, outline, box = report(sr).values()
    assert (diagnosis["Frames predicted"], diagnosis["Frames with a finding"]) == (3, 2)
    assert (diagnosis["Probability of malignant"], outline["Long axis"]) == (0.625, 9)
    assert diagnosis["Source of Measurement"] == (instance(image), "1,2,4")
    assert box["Image Region"][1] == (instance(image), "4")


def enhanced(write_dicom, path, voxels):
    """The series of `write_series` as one file, last slice first."""

    def group(**sequences):
        item = Dataset()
        for name, tags in sequences.items():
            setattr(item, name, [Dataset()])
            item[name][0].update(tags)
        return item

    shared = group(
        PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        PixelMeasuresSequence={"PixelSpacing": [0.5, 0.8], "SliceThickness": 2},
    )
    each = [group(PlanePositionSequence={"ImagePositionPatient": [10, 20 + 3 * n, 30]}) for n in range(len(voxels))]
    tags = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": each[::-1]}
    tags |= {"SOPClassUID": uid.EnhancedMRImageStorage, "Modality": "MR", "FrameOfReferenceUID": "1.2.4"}
    return write_dicom(path, voxels[::-1], **tags)


@pytest.mark.parametrize("form", ["series", "enhanced"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "sliced"])
def test_an_mr_mask_lies_on_its_slices(export, write_series, write_dicom, voxels, tmp_path, form, whole):
    image = write_series(tmp_path / "mr", voxels) if form == "series" else enhanced(write_dicom, tmp_path / "e", voxels)
    mask = voxels > 2000
    mask[0] = False
    rows = [(2, mask, said(volume_mm3=77.5))] if whole else [(n, plane, said()) for n, plane in enumerate(mask)]
    seg, sr = export(image, *rows)
    assert errors(seg, sr) == []
    read = sitk.ReadImage(str(seg))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(read) > 0, mask)
    assert read.TransformIndexToPhysicalPoint((10, 4, 3)) == pytest.approx((10 + 8, 20 + 9, 30 - 2))
    assert values(seg, "FrameOfReferenceUID") == ["1.2.4"]
    if form == "series":
        slices = [instance(image / f"1.2.3.{5 - index}") for index in range(5)]
        assert values(seg, "ReferencedSOPInstanceUID")[-5:] == slices
        assert set(values(sr, "ReferencedSOPInstanceUID")) == {*slices, instance(seg)}
    else:
        assert values(seg, "ReferencedFrameNumber") == list("54321")
    assert report(sr)["Outline"].get("Volume") == (77.5 if whole else None)


def test_a_series_that_has_lost_its_frame_of_reference(export, write_series, voxels, tmp_path):
    seg, sr = export(write_series(tmp_path / "mr", voxels, FrameOfReferenceUID=None), (2, voxels > 2000, said()))
    assert errors(seg, sr) == []
    np.testing.assert_array_equal(seg_masks(seg, tmp_path), voxels > 2000)
    assert len(set(values(seg, "ReferencedSOPInstanceUID"))) == 5


@pytest.mark.parametrize(
    ("charset", "name"),
    [
        ("ISO_IR 100", "Müller^Jürgen"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^T=山田^太郎"),
    ],
)
def test_names_and_classes_in_any_script(export, write_dicom, grey, tmp_path, charset, name):
    image = write_dicom(tmp_path / "a.dcm", grey, SpecificCharacterSet=charset, PatientName=name)
    task = Task(classes=("a\\b", "恶性" * 30), positive="恶性" * 30)
    seg, sr = export(image, (None, grey > 150, said(predicted=task.positive)), task=task)
    assert errors(seg, sr) == []
    assert values(seg, "PatientName") == values(sr, "PatientName") == [name]
    diagnosis = report(sr)["Diagnosis"]
    assert (diagnosis["Diagnosis"], diagnosis["Probability of a b"]) == (task.positive[:21], 0.25)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_misspelt_attributes(export, write_dicom, grey, tmp_path, capfd, caplog):
    tags = {"StudyDate": "1994.11.05", "StudyTime": "11:20:00", "PatientBirthDate": "19700231", "PatientSex": "U"}
    image = write_dicom(tmp_path / "a.dcm", grey, PatientName="Secret", PatientID=None, **tags)
    caplog.clear()
    seg, sr = export(image, (None, grey > 150, said()))
    assert errors(seg, sr) == []
    assert [values(sr, tag) for tag in tags] == [["19941105"], ["112000"], [], []]
    assert "Secret" not in caplog.text + "".join(capfd.readouterr())


def test_an_image_that_cannot_be_referred_to_keeps_its_prediction(export, write_dicom, grey, tmp_path):
    image, prediction = write_dicom(tmp_path / "a.dcm", grey, StudyInstanceUID=None), said()
    assert export(image, (None, grey > 150, prediction)) == [None, None]
    assert "has no StudyInstanceUID" in prediction.error
    assert not prediction.failed


def test_real_files(export, shared_data, tmp_path):
    for image in sorted(shared_data.glob("dicom/*.dcm")):
        header = read_header(image)
        masks = np.random.default_rng(0).random((min(header.frames, 2), *header.shape)) > 0.5
        seg, sr = export(image, *((n, mask, said(box=(1, 2, 3, 4), box_score=0.5)) for n, mask in enumerate(masks)))
        # One file's own UIDs start with 999, and a reference has to repeat them.
        assert [error for error in errors(seg, sr) if 'Illegal root for UID - "999.999.2.1994' not in error] == []
        np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(str(seg))) > 0, masks)
        (scratch := tmp_path / image.stem).mkdir()
        np.testing.assert_array_equal(seg_masks(seg, scratch), masks)
        assert report(sr)["Diagnosis"]["Source of Measurement"][0] == instance(image)
        kind = pydicom.dcmread(image).SOPClassUID
        assert set(values(seg, "ReferencedSOPClassUID")) == {kind}
        assert set(values(sr, "ReferencedSOPClassUID")) == {kind, uid.SegmentationStorage}


def test_each_structure_is_a_segment_with_its_own_sizes(export, write_dicom, grey, tmp_path):
    image = write_dicom(tmp_path / "a.dcm", np.stack([grey, grey]), **CINE)
    labels = np.zeros((2, *grey.shape), np.uint8)
    labels[0, 2:6, 3:9], labels[:, 10:20, 20:30] = 1, 2
    sizes = {"nerve": Prediction(mask_area=24, area_mm2=6), "Gefäß": Prediction(mask_area=100, circumference_mm=17.5)}
    seg, sr = export(image, *((frame, labels[frame], said(structures=sizes)) for frame in (0, 1)))
    assert errors(seg, sr) == []
    np.testing.assert_array_equal(seg_masks(seg, tmp_path), [plane == value for plane in labels for value in (1, 2)])
    for frame in 0, 1:
        read = load_mask([seg], grey.shape, frame, value={name: name for name in sizes}, image=image)
        np.testing.assert_array_equal(read, labels[frame])
    groups = report(sr)
    assert (groups["nerve"]["Area"], groups["Gefäß"]["Circumference of a fitted ellipse"]) == (6, 17.5)
    numbers = [item.value for item in pydicom.dcmread(sr).iterall() if item.keyword == "ReferencedSegmentNumber"]
    assert numbers == [1, 2]
