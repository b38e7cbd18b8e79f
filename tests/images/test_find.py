import pytest
from pydicom import uid

from sonocad.errors import ImageError
from sonocad.images import find_images, load_image


def found(folder):
    return [path.relative_to(folder).as_posix() for path in find_images(folder)]


def test_natural_order_and_clutter(tmp_path):
    images = ["2/a.JPG", "10/a.nii.gz", "a1.tiff", "A2.PNG", "a10.nrrd", "b.dcm", "超声/é.bmp"]
    clutter = ["._a1.tiff", ".cache/a.png", "__MACOSX/a.png", "Thumbs.db", "cases.csv", "README", "a.tar.gz"]
    for name in images + clutter:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("broken, but an image by its name")
    assert found(tmp_path) == images


def test_an_archives_export(tmp_path, write_dicom, write_series, grey, voxels):
    no_pixels = dict.fromkeys(["PixelData", "Rows", "Columns", "BitsAllocated"])
    write_dicom(tmp_path / "DICOMDIR", grey)
    write_dicom(tmp_path / "us/IM10", grey)
    whole = write_dicom(tmp_path / "us/IM9", grey).read_bytes()
    (tmp_path / "us/IM11").write_bytes(whole[:400])
    report = write_dicom(tmp_path / "us/SR1.dcm", grey, SOPClassUID=uid.BasicTextSRStorage, **no_pixels)
    write_series(tmp_path / "mr", voxels)
    write_dicom(tmp_path / "mr/screenshot", grey, Modality="MR", SeriesInstanceUID="1.9")
    write_series(tmp_path / "mixed", voxels[:2])
    write_series(tmp_path / "mixed", voxels[:1], series="1.2.4")
    mixed = ["mixed/1.2.3.1", "mixed/1.2.3.2", "mixed/1.2.4.1"]
    assert found(tmp_path) == [*mixed, "mr", "mr/screenshot", "us/IM9", "us/IM10", "us/IM11"]
    assert found(tmp_path / "mr") == [".", "screenshot"]
    assert load_image(tmp_path / "mr").header.frames == 5
    with pytest.raises(ImageError, match="without pixels"):
        load_image(report)


def test_links(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    assert found(tmp_path) == ["gone.png"]


def test_a_missing_folder(tmp_path):
    with pytest.raises(ImageError, match="absent does not exist"):
        find_images(tmp_path / "absent")
