import os
import struct
import subprocess
import sys
import time
import zlib

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from sonocad.errors import ImageError
from sonocad.images import load_image, load_mask, load_volume, nifti, read_header

NAMES = ["a.png", "a.jpg", "a.bmp", "a.tif", "a.dcm", "a.nii", "a.nii.gz", "a.nrrd"]


@pytest.fixture
def refused(capfd, caplog, recwarn):
    """Checks for one sentence with the file and a remedy, and for silence otherwise."""

    def check(path, cause, load=load_image):
        with pytest.raises(ImageError, match=cause) as raised:
            load(path)
        fault, remedy = str(raised.value).split("; ")
        assert fault.startswith(str(path))
        assert remedy.endswith(".")
        assert "\n" not in fault + remedy
        assert (capfd.readouterr().err, caplog.text, recwarn.list) == ("", "", [])

    return check


@pytest.mark.parametrize("name", [*NAMES, "a.mha", "a.mp4", "IM1"])
def test_missing_empty_and_not_an_image(tmp_path, refused, name):
    path = tmp_path / name
    for load in (read_header, load_image, load_volume, lambda path: load_mask([path], (2, 3))):
        path.unlink(missing_ok=True)
        refused(path, "does not exist", load)
        path.touch()
        refused(path, "is empty", load)
        path.write_text("Secret^Name is not an image. " * 40)
        refused(path, "not an image|not a PNG", load)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_cut_short(tmp_path, refused, grey, write_dicom, write_itk, name, share):
    path = tmp_path / name
    if name == "a.dcm":
        write_dicom(path, grey)
    elif name.startswith("a.n"):
        write_itk(path, grey)
    else:
        Image.fromarray(grey).save(path, **({"compression": "tiff_lzw"} if name == "a.tif" else {}))
    os.truncate(path, int(share * path.stat().st_size))
    refused(path, "cut short")


def test_real_dicom_cut_short(tmp_path, shared_data, refused):
    for source in shared_data.glob("dicom/*.dcm"):
        (tmp_path / source.name).write_bytes(source.read_bytes()[:-5000])
        refused(tmp_path / source.name, "cut short")


@pytest.mark.parametrize(
    "syntax", [uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1, uid.JPEG2000, uid.RLELossless, uid.JPEGLSLossless]
)
def test_a_damaged_stream(tmp_path, refused, write_dicom, grey, syntax):
    refused(
        write_dicom(tmp_path / "a.dcm", grey, syntax=syntax, PixelData=encapsulate([grey.tobytes()])),
        "damaged",
    )


def test_an_unknown_compression_is_named(tmp_path, refused, write_dicom, grey):
    path = write_dicom(tmp_path / "a.dcm", grey, syntax=uid.HTJ2K, PixelData=encapsulate([b"none"]))
    refused(path, "High-Throughput JPEG 2000.*export it uncompressed")


@pytest.mark.parametrize("frame", [-1, 5])
def test_frame_out_of_range(tmp_path, refused, write_itk, voxels, frame):
    refused(write_itk(tmp_path / "a.nii", voxels), "from 0 to 4", lambda path: load_image(path, frame))


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.tif"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_pixels(tmp_path, refused, write_itk, grey, name, bad):
    pixels = grey.astype(np.float32)
    pixels[3, 4] = bad
    refused(write_itk(tmp_path / name, pixels), "NaN or infinite")


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, refused, write_dicom, grey, side):
    Image.fromarray(grey).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    refused(tmp_path / "a.png", "limit of 64,000,000 pixels")
    refused(write_dicom(tmp_path / "a.dcm", grey, Rows=side, Columns=side), "limit of 64,000,000 pixels")


def test_too_many_frames(tmp_path, refused, write_dicom, grey):
    refused(write_dicom(tmp_path / "a.dcm", grey, NumberOfFrames=10_001), "limit of 10,000 frames")
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    refused(tmp_path / "a.nii", "1,000,000,000 pixels in all")


def test_a_volume_is_decoded_once_and_callers_get_copies(tmp_path, write_itk, voxels, monkeypatch):
    path, calls, decode = write_itk(tmp_path / "a.nii", voxels.astype(np.float32)), [], nifti.decode
    mask = write_itk(tmp_path / "m.nii", (voxels > 1500).astype(np.uint8))
    monkeypatch.setattr(nifti, "decode", lambda path: calls.append(path) or decode(path))
    time.sleep(0.05)
    for frame in [*range(5), *range(5)]:
        pixels, region = load_image(path, frame).pixels, load_mask([mask], (24, 40), frame, image=path)
        np.testing.assert_array_equal(pixels[0], voxels[frame])
        np.testing.assert_array_equal(region, voxels[frame] > 1500)
        volume = load_volume(path)
        pixels[:] = region[:] = volume.pixels[:] = volume.affine[:] = 0
    assert calls == [path, mask]


@pytest.mark.parametrize("pause", [0, 0.05])
def test_a_file_rewritten_with_the_same_size_and_time_is_read_again(tmp_path, grey, pause):
    for pixels in (grey, 255 - grey):
        Image.fromarray(pixels).save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", (1, 1))
        time.sleep(pause)
        np.testing.assert_array_equal(load_image(tmp_path / "a.bmp").pixels[0], pixels)


def test_a_rewritten_series_is_read_again(tmp_path, write_series, voxels):
    for pixels in (voxels, voxels + 1):
        write_series(tmp_path, pixels)
        time.sleep(0.05)
        np.testing.assert_array_equal(load_volume(tmp_path).pixels[0], pixels)


def test_slow_libraries_are_imported_only_when_needed():
    slow = {"torch", "monai", "SimpleITK", "nibabel", "pydicom", "scipy", "av"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, sonocad.images; assert not {slow} & set(sys.modules)"],
        check=True,
    )


def test_a_stream_that_crashes_the_decoder_costs_that_file_alone(tmp_path, shared_data, refused):
    source = shared_data / "dicom" / "JPGLosslessP14SV1_1s_1f_8b.dcm"
    before = load_image(source).pixels
    # Its width, grown from 1,024 to 20,736 pixels, makes GDCM write past its buffer.
    frame_header = bytes.fromhex("ffc3 000b 08 0300")
    damaged = source.read_bytes().replace(frame_header + b"\x04", frame_header + b"\x51")
    (tmp_path / "a.dcm").write_bytes(damaged)
    refused(tmp_path / "a.dcm", "damaged")
    (tmp_path / "b.dcm").write_bytes(source.read_bytes())
    np.testing.assert_array_equal(load_image(tmp_path / "b.dcm").pixels, before)
