import base64
import io
import json
import sys

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pycocotools import mask as coco
from pydicom.sr.codedict import codes
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from sonocad.errors import ImageError
from sonocad.images import load_mask
from sonocad.images.masks import drawn_frame

SHAPE = (24, 40)
ROW, COLUMN = np.indices(SHAPE)
LESION = (ROW >= 3) & (ROW < 11) & (COLUMN >= 5) & (COLUMN < 17)
GLAND = (ROW >= 8) & (ROW < 20) & (COLUMN >= 12) & (COLUMN < 30)
EMPTY = ROW < 0
STUDY = dict.fromkeys(["PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"], "")


@pytest.fixture
def scan(tmp_path, grey):
    Image.fromarray(grey).save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


def read(path, image, value=None, frames=None):
    if frames:
        return np.array([load_mask([path], SHAPE, frame, value=value, image=image) for frame in range(frames)])
    return load_mask([path], SHAPE, value=value, image=image)


def assert_two_labels(path, image, lesion=("Lesion",), gland=("gland",)):
    with pytest.raises(ImageError, match=r"several labels \(.*lesion.*gland\).*--mask-value lesion"):
        read(path, image)
    for values, region in (lesion, LESION), (gland, GLAND), (["cyst"], EMPTY):
        for value in values:
            np.testing.assert_array_equal(read(path, image, value), region)


def write_seg(path, sources, segments, kind="BINARY", **options):
    """`segments` is (frame, row, column, segment)."""
    names = ["lesion", "gland"][: segments.shape[-1]]
    described = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    sources, uid = [pydicom.dcmread(source) for source in sources], highdicom.UID
    seg = highdicom.seg.Segmentation(
        sources, segments.astype(np.uint8), kind, described, uid(), 2, uid(), 1, "a", "b", "1", "1", **options
    )
    seg.save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("omit", [True, False])
def test_seg_of_a_series(tmp_path, write_series, write_itk, voxels, kind, omit):
    series = write_series(tmp_path / "series", voxels, SliceThickness=3, **STUDY)
    files = [series / f"1.2.3.{5 - k}" for k in range(5)]
    truth = np.array([LESION, EMPTY, EMPTY, GLAND, EMPTY])
    path = write_seg(tmp_path / "seg.dcm", files, truth[..., None], kind, omit_empty_frames=omit)
    for image in series, write_itk(tmp_path / "scan.nii", voxels):
        np.testing.assert_array_equal(read(path, image, frames=5), truth)
    np.testing.assert_array_equal([read(path, file) for file in files], truth)


def test_seg_of_a_still_with_two_segments(tmp_path, write_dicom, grey):
    still, other = (write_dicom(tmp_path / name, grey, **STUDY) for name in ("a.dcm", "b.dcm"))
    path = write_seg(tmp_path / "seg.dcm", [still], np.dstack([LESION, GLAND])[None])
    assert_two_labels(path, still, lesion=("Lesion", 1), gland=("gland", 2))
    with pytest.raises(ImageError, match="drawn on another scan"):
        read(path, other, 1)


def test_seg_of_a_cine_chooses_its_frame(tmp_path, write_dicom, grey, monkeypatch):
    cine = write_dicom(tmp_path / "cine.dcm", np.array([grey] * 5), SOPInstanceUID="1.5")
    still = write_dicom(tmp_path / "still.dcm", grey, SOPInstanceUID="1.5", **STUDY)  # highdicom writes none for cines
    seg = pydicom.dcmread(path := write_seg(tmp_path / "seg.dcm", [still], LESION[None, ..., None]))
    seg.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber = 4
    seg.save_as(path)
    truth = np.array([EMPTY, EMPTY, EMPTY, LESION, EMPTY])
    assert drawn_frame([path], cine) == 3
    np.testing.assert_array_equal(read(path, cine, frames=5), truth)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(ImageError, match="needs highdicom"):
        read(path, cine, 1)


@pytest.mark.parametrize("layers", [2, 3])
def test_slicers_cropped_layers(tmp_path, scan, layers):
    stack = np.dstack([LESION, GLAND, EMPTY])[None, 2:22, 4:33, :layers]
    image = sitk.GetImageFromArray(stack.astype(np.uint8), isVector=True)
    image.SetOrigin((4, 2, 0))
    for index, name in enumerate(["lesion", "gland", "unused"][:layers]):
        for key, value in {"ID": name, "Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, path := tmp_path / "m.seg.nrrd")
    assert_two_labels(path, scan, lesion=("lesion", 1), gland=("gland", 2))


def write_json(path, **content):
    path.write_text(json.dumps(content))
    return path


def test_labelme(tmp_path, scan):
    Image.fromarray(GLAND[8:20, 12:30]).save(stamp := io.BytesIO(), "PNG")
    shapes = [
        {"label": "lesion", "shape_type": "polygon", "points": [[5, 3], [10, 3], [10, 10], [5, 10]]},
        {"label": "lesion", "shape_type": "rectangle", "points": [[16, 10], [10, 3]]},
        {"label": "caliper", "shape_type": "line", "points": [[0, 0], [9, 9]]},
        {"label": "gland", "shape_type": "mask", "points": [[12, 8], [29, 19]]},
    ]
    shapes[-1]["mask"] = base64.b64encode(stamp.getvalue()).decode()
    path = write_json(tmp_path / "m.json", shapes=shapes, imageHeight=24, imageWidth=40)
    assert_two_labels(path, scan)
    with pytest.raises(ImageError, match="enclose no area"):
        read(path, scan, "caliper")
    circle = {"label": "lesion", "shape_type": "circle", "points": [[20, 12], [20, 22]]}
    area = read(write_json(tmp_path / "c.json", shapes=[circle]), scan).sum()
    assert area == pytest.approx(np.pi * 10.5**2, rel=0.03)
    with pytest.raises(ImageError, match="is 80 x 48 pixels"):
        read(write_json(tmp_path / "big.json", shapes=[circle], imageHeight=48, imageWidth=80), scan)


@pytest.mark.parametrize("compressed", [True, False])
def test_coco(tmp_path, scan, compressed):
    changes = np.flatnonzero(np.diff(GLAND.T.ravel())) + 1
    counts = np.diff([0, *changes, GLAND.size]).tolist()
    if compressed:
        counts = coco.encode(np.asfortranarray(GLAND))["counts"].decode()
    names = ["other/scan.png", f"{tmp_path.name}\\scan.png", "a_scan.png"]
    path = write_json(
        tmp_path / "instances.json",
        images=[{"id": n, "file_name": name, "height": 24, "width": 40} for n, name in enumerate(names)],
        categories=[{"id": 4, "name": "lesion"}, {"id": 7, "name": "gland"}],
        annotations=[
            {"image_id": 0, "category_id": 4, "segmentation": [[0, 0, 9, 0, 9, 9]]},
            {"image_id": 1, "category_id": 4, "segmentation": [[5, 3, 17, 3, 17, 11, 5, 11]]},
            {"image_id": 1, "category_id": 7, "segmentation": {"size": SHAPE, "counts": counts}},
        ],
    )
    assert_two_labels(path, scan, lesion=("lesion", 4), gland=("gland", 7))
    assert not read(path, scan.rename(tmp_path / "a_scan.png")).any()
    with pytest.raises(ImageError, match=r"does not list b\.png"):
        read(path, (tmp_path / "a_scan.png").rename(tmp_path / "b.png"))


def polygon(points, name, **options):
    roi = ImagejRoi.frompoints(points, name=name, **options)
    roi.roitype = ROI_TYPE.POLYGON
    return roi


def test_imagej(tmp_path, scan):
    lesion = polygon([[5, 3], [17, 3], [17, 11], [5, 11]], "lesion")
    gland = ImagejRoi(roitype=ROI_TYPE.RECT, left=12, top=8, right=30, bottom=20, name="gland")
    roiwrite(tmp_path / "named.zip", [lesion, gland])
    assert_two_labels(tmp_path / "named.zip", scan)
    lesion.name, gland.name = "0007-0011", "0014-0021"
    roiwrite(tmp_path / "RoiSet.zip", [lesion, gland])
    np.testing.assert_array_equal(read(tmp_path / "RoiSet.zip", scan), LESION | GLAND)
    ImagejRoi(roitype=ROI_TYPE.OVAL, left=4, top=2, right=34, bottom=22).tofile(tmp_path / "oval.roi")
    oval = ((ROW - 11.5) / 10) ** 2 + ((COLUMN - 18.5) / 15) ** 2 <= 1
    np.testing.assert_array_equal(read(tmp_path / "oval.roi", scan), oval)
    ImagejRoi(roitype=ROI_TYPE.LINE, x2=9, y2=9).tofile(tmp_path / "line.roi")
    with pytest.raises(ImageError, match="enclose no area"):
        read(tmp_path / "line.roi", scan)


def test_an_imagej_selection_chooses_its_frame(tmp_path, write_dicom, grey, scan):
    cine, roi = write_dicom(tmp_path / "cine.dcm", np.array([grey] * 5)), polygon([[5, 3], [17, 3], [17, 11]], "a")
    roi.position = 5
    roi.tofile(path := tmp_path / "m.roi")
    assert drawn_frame([path], cine) == 4
    assert read(path, scan).any()


@pytest.mark.parametrize("name", ["m.npy", "m.mha", "m.mhd", "m.hdr", "m.nhdr"])
def test_arrays(tmp_path, scan, name):
    if name == "m.npy":
        np.save(tmp_path / name, LESION)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(LESION.astype(np.uint16)), tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name, scan), LESION)


@pytest.mark.parametrize("name", ["m.mhd", "m.nhdr"])
@pytest.mark.parametrize("data", ["other.raw", "../m.raw", "LIST"])
def test_a_header_reads_only_its_own_data(tmp_path, scan, name, data):
    sitk.WriteImage(sitk.GetImageFromArray(LESION.astype(np.uint8)), path := tmp_path / name)
    path.write_text(path.read_text().replace("m.raw", data))
    with pytest.raises(ImageError, match="keeps its pixels in"):
        read(path, scan)


def test_files_that_cannot_be_masks(tmp_path, scan):
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    nibabel.save(nibabel.AnalyzeImage(LESION.T.astype(np.uint8), None), tmp_path / "old.hdr")
    write_json(tmp_path / "other.json", results=[])
    for name, cause in ("pickle.npy", "damaged"), ("old.hdr", "which way up"), ("other.json", "neither"):
        with pytest.raises(ImageError, match=cause):
            read(tmp_path / name, scan)
