import os
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from sonocad.images import Header, find_images, load_image, load_volume, read_header
from tests.support import unavailable

REAL = {
    "JPGLosslessP14SV1_1s_1f_8b": Header((768, 1024), 1, "still", (0.254767,) * 2, None, (14, 38, 1011, 759)),
    "OBXXXX1A_rle_2frame": Header((600, 800), 2, "cine", (0.2622879,) * 2, "11-05-25-142825", (120, 60, 800, 519)),
    "US1_J2KR": Header((480, 640), patient_id="13US1"),
    "color-pl": Header((120, 256), aspect=4 / 3),
    # Cut off below, not shrunk: its calipers are 40 pixels apart and read 1.06 cm.
    "examples_palette": Header((350, 800), 1, "still", (0.2622879,) * 2, "11-05-25-142825", (120, 60, 800, 350)),
    "examples_rgb_color": Header((240, 320), patient_id="13US1"),
    "examples_ybr_color": Header((240, 320), 30, "cine", patient_id="204"),
}


@pytest.mark.parametrize("name", REAL)
def test_real_files_agree_with_gdcm(shared_data, name):
    path = shared_data / "dicom" / f"{name}.dcm"
    assert read_header(path) == REAL[name]
    expected = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
    expected = expected[None] if expected.ndim == 3 else np.moveaxis(expected, -1, 0)
    np.testing.assert_allclose(load_volume(path).pixels, expected, atol=1)
    assert load_image(path).value_range == (0, 255)


def palette_tags(tables, *, entries=256, bits=16, prefix=""):
    tags = {}
    for name, table in zip(("Red", "Green", "Blue"), tables, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [entries, 0, bits]
        tags[f"{prefix}{name}PaletteColorLookupTableData"] = table.tobytes()
    return tags


def jpeg(pixels, **options):
    stream = BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=100, subsampling=0, **options)
    return stream.getvalue()


def without_markers(stream):
    """An RGB JPEG as some scanners write it: no Adobe segment, and components numbered from 1."""
    start = stream.index(b"\xff\xee")
    stream = stream[:start] + stream[start + 16 :]
    stream = stream.replace(b"R\x11\x00G\x11\x00B\x11\x00", b"\x01\x11\x00\x02\x11\x00\x03\x11\x00")
    return stream.replace(b"R\x00G\x00B\x00", b"\x01\x00\x02\x00\x03\x00")


@pytest.fixture
def twins(tmp_path, write_dicom, grey, colour):
    """Files in many encodings, each with the (frame, row, column, channel) picture that it should show."""
    cases = {}

    def add(name, expected, pixels, *, tolerance=0, **tags):
        cases[write_dicom(tmp_path / f"{name}.dcm", pixels, **tags)] = expected, tolerance

    def lossless_jpeg(pixels):
        image = sitk.GetImageFromArray(pixels, isVector=pixels.ndim == 3)
        sitk.WriteImage(image, str(tmp_path / "source.dcm"), useCompression=True, compressor="JPEG")
        source = pydicom.dcmread(tmp_path / "source.dcm")
        (tmp_path / "source.dcm").unlink()
        assert source.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
        return {"PixelData": source.PixelData, "syntax": uid.JPEGLosslessSV1}

    wide, big = grey.astype(np.uint16), uid.ExplicitVRBigEndian
    add("implicit", grey, grey, syntax=uid.ImplicitVRLittleEndian)
    add("deflated", grey, grey, syntax=uid.DeflatedExplicitVRLittleEndian)
    add("inverted", grey, 255 - grey, space="MONOCHROME1")
    add("inverted12", grey, 4095 - wide * 16, space="MONOCHROME1", BitsStored=12, tolerance=1)
    add("inverted16", grey, 65535 - wide * 257, space="MONOCHROME1")
    add("dark12", grey // 8, wide // 8 * 16, BitsStored=12)
    add("overlay_bits", grey, wide * 16 | 0x8000, BitsStored=12, tolerance=1)
    add("big16", grey, (wide * 256).astype(">u2"), syntax=big, tolerance=1)
    add("big8_words", grey, grey, syntax=big, vr="OW", PixelData=grey.view("u2").byteswap().tobytes())
    add(
        "planar",
        colour,
        colour,
        space="RGB",
        PlanarConfiguration=1,
        PixelData=colour.transpose(2, 0, 1).tobytes(),
    )

    ybr = np.asarray(Image.fromarray(colour).convert("YCbCr"))
    cine = np.stack([colour, colour[::-1], 255 - colour])
    add("ybr", colour, ybr, space="YBR_FULL", tolerance=3)
    pairs = ybr[:, ::2]
    doubled = colour[:, ::2].repeat(2, axis=1)
    add(
        "ybr422",
        doubled,
        ybr,
        space="YBR_FULL_422",
        PixelData=pairs[..., [0, 0, 1, 2]].tobytes(),
        tolerance=3,
    )
    add("cine", cine, cine, space="RGB")

    baseline = {"syntax": uid.JPEGBaseline8Bit, "tolerance": 4}
    streams = encapsulate([jpeg(frame) for frame in cine], fragments_per_frame=2)
    add("jpeg_cine", cine, cine, space="YBR_FULL_422", PixelData=streams, **baseline)
    add("jpeg_grey", grey, grey, PixelData=encapsulate([jpeg(grey)]), **baseline)
    rgb = jpeg(colour, keep_rgb=True)
    add("jpeg_rgb", colour, colour, space="RGB", PixelData=encapsulate([rgb]), **baseline)
    add(
        "jpeg_bare_rgb",
        colour,
        colour,
        space="RGB",
        PixelData=encapsulate([without_markers(rgb)]),
        **baseline,
    )
    # YCbCr without its JFIF segment, and RGB with an Adobe segment too short for libjpeg to heed.
    smooth = np.dstack([np.full_like(grey, level) for level in (200, 90, 40)])
    for sampling in (0, 1):
        stream = BytesIO()
        Image.fromarray(smooth).save(stream, "JPEG", quality=95, subsampling=sampling)
        bare = b"\xff\xd8" + stream.getvalue()[20:]
        add(f"jpeg_bare_ybr_{sampling}", smooth, smooth, space="RGB", PixelData=encapsulate([bare]), **baseline)
    short = b"\xff\xd8\xff\xee\x00\x0cAdobe" + bytes(5) + without_markers(rgb)[2:]
    add("jpeg_short_adobe", colour, colour, space="RGB", PixelData=encapsulate([short]), **baseline)
    integers = dict.fromkeys(("PixelData", "BitsStored", "HighBit", "PixelRepresentation"))
    for keyword, floats in ("FloatPixelData", grey / np.float32(255)), ("DoubleFloatPixelData", grey / 255):
        add(keyword, grey, floats, **integers, **{keyword: floats.tobytes()})
    add("jpeg_called_rgb", colour, colour, space="RGB", PixelData=encapsulate([jpeg(colour)]), **baseline)
    add("lossless_inverted", grey, wide, space="MONOCHROME1", **lossless_jpeg(65535 - wide * 257))
    signed = sitk.GetImageFromArray(grey.astype(np.int16) - 128)
    sitk.WriteImage(signed, str(tmp_path / "signed.dcm"), useCompression=True, compressor="JPEG2000")
    cases[tmp_path / "signed.dcm"] = grey, 0
    for name, syntax in ("jpeg_ls", uid.JPEGLSLossless), ("rle", uid.RLELossless):
        add(name, grey, grey)
        packed = pydicom.dcmread(tmp_path / f"{name}.dcm")
        packed.compress(syntax)
        packed.save_as(tmp_path / f"{name}.dcm")
    add("lossless_rgb", colour, colour, space="RGB", **lossless_jpeg(colour))
    add("lossless_ybr", colour, ybr, space="YBR_FULL", tolerance=3, **lossless_jpeg(ybr))

    table = np.random.default_rng(3).integers(0, 256, (3, 256), dtype=np.uint16)
    shown, indexed = table.T[grey], {"space": "PALETTE COLOR"}
    add("palette8", shown, grey, **indexed, **palette_tags(table.astype(np.uint8), bits=8))
    add("palette8_in_16", shown, grey, **indexed, **palette_tags(table))
    add("palette16", shown, grey, **indexed, **palette_tags(table * 256))
    add("palette_big", shown, grey, syntax=big, **indexed, **palette_tags((table * 256 + 7).astype(">u2")))
    add("palette_wide", shown, wide * 16, **indexed, **palette_tags(table.repeat(16, 1) * 257, entries=4096))
    add("palette_lossless", shown, grey, **indexed, **palette_tags(table * 257), **lossless_jpeg(grey))
    # One discrete entry, then a line of 255 more.
    ramps = np.array([[0, 1, start, 1, 255, end] for start, end in [(0, 65535), (65535, 0), (0, 0)]], np.uint16)
    ramped = np.dstack([grey, 255 - grey, 0 * grey])
    add("segmented", ramped, grey, **indexed, **palette_tags(ramps, prefix="Segmented"))
    return cases


def test_every_encoding_shows_as_its_twin(twins):
    for path, (expected, tolerance) in twins.items():
        shown = [load_image(path, frame).display() for frame in range(read_header(path).frames)]
        shown = np.moveaxis(np.array(shown, int), 1, -1).squeeze()
        np.testing.assert_allclose(shown, expected, atol=tolerance, err_msg=path.name)


DESCRIBE = """
import hashlib, sys, pydicom
from sonocad.images import find_images, load_volume
print(pydicom.__version__[0])
for folder in sys.argv[1:]:
    for path in find_images(folder):
        image = load_volume(path)
        print(path.name, image.header, image.value_range, hashlib.sha256(image.pixels).hexdigest())
"""


def test_pydicom_2_gives_the_same(twins, tmp_path, shared_data, write_series, voxels):
    older = Path(sys.prefix, "pydicom2")
    if not older.is_dir():
        unavailable(f"{older} is absent; scripts/test installs it")
    write_series(tmp_path / "series", voxels)
    command = [sys.executable, "-c", DESCRIBE, tmp_path, shared_data / "dicom"]
    old, new = (
        subprocess.run(command, env=os.environ | extra, capture_output=True, text=True)
        for extra in ({"PYTHONPATH": str(older)}, {})
    )
    assert old.stderr == new.stderr == ""
    (old_version, *old_lines), (new_version, *new_lines) = old.stdout.splitlines(), new.stdout.splitlines()
    assert old_version == "2" != new_version
    assert len(old_lines) == len(twins) + len(REAL) + 1
    assert old_lines == new_lines


def test_rescale_gives_the_modalitys_units(tmp_path, write_dicom, voxels):
    path = write_dicom(tmp_path / "a.dcm", voxels[0], Modality="CT", RescaleSlope=2, RescaleIntercept=-1024)
    np.testing.assert_array_equal(load_image(path).pixels[0], voxels[0] * 2 - 1024)


def test_a_file_without_a_preamble(tmp_path, write_dicom, grey):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", grey, syntax=uid.ImplicitVRLittleEndian))
    Dataset(dict(dataset.items())).save_as(tmp_path / "a.dcm", implicit_vr=True)
    assert b"DICM" not in (tmp_path / "a.dcm").read_bytes()
    assert find_images(tmp_path) == [tmp_path / "a.dcm"]
    np.testing.assert_array_equal(load_image(tmp_path / "a.dcm").pixels[0], grey)


@pytest.mark.parametrize(("stored", "expected"), [("007", "007"), (" ", None), (None, None)])
def test_the_identifier_is_kept_and_the_name_is_not(tmp_path, write_dicom, grey, stored, expected):
    scan = load_image(write_dicom(tmp_path / "IM1", grey, PatientID=stored))
    assert scan.header.patient_id == expected
    assert "Secret" not in repr(scan)


def test_pixel_aspect_ratio_gives_a_shape_but_no_millimetres(tmp_path, write_dicom, grey):
    header = read_header(write_dicom(tmp_path / "a.dcm", grey, PixelAspectRatio=[2, 1]))
    assert (header.spacing, header.aspect, header.spacing_with(0.1)) == (None, 2, (0.2, 0.1))


def region(box, delta=(0.02, 0.03), *, spatial=1, data=1, units=3):
    item = Dataset()
    item.RegionSpatialFormat, item.RegionDataType = spatial, data
    item.RegionLocationMinX0, item.RegionLocationMinY0, item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = units
    item.PhysicalDeltaY, item.PhysicalDeltaX = delta
    return item


LEFT, RIGHT = (2, 3, 17, 20), (20, 4, 35, 21)


@pytest.mark.parametrize(
    ("regions", "spacing", "box"),
    [
        pytest.param([], (0.7, 0.9), None, id="PixelSpacing alone"),
        pytest.param([region(LEFT)], (0.2, 0.3), (2, 3, 18, 21), id="one"),
        pytest.param([region(LEFT), region(RIGHT)], (0.2, 0.3), (2, 3, 36, 22), id="split screen"),
        pytest.param([region(LEFT), region(RIGHT, (0.04, 0.06))], None, (2, 3, 36, 22), id="two depths"),
        pytest.param([region(LEFT), region(RIGHT, (1, 2), spatial=3)], (0.2, 0.3), (2, 3, 18, 21), id="spectrum"),
        pytest.param([region(LEFT, data=2)], (0.2, 0.3), None, id="only a Doppler box"),
        pytest.param([region(LEFT, units=0)], None, (2, 3, 18, 21), id="no units"),
        pytest.param([region(LEFT, (0.0, 0.0))], None, (2, 3, 18, 21), id="zero steps"),
        pytest.param([region((2, 3, 70, 45))], None, None, id="shrunk frame"),
        pytest.param([region((9, 3, 30, 45))], None, None, id="shrunk frame, narrow probe"),
    ],
)
def test_ultrasound_regions(tmp_path, write_dicom, grey, regions, spacing, box):
    path = write_dicom(tmp_path / "a.dcm", grey, SequenceOfUltrasoundRegions=regions, PixelSpacing=[0.7, 0.9])
    scan = load_image(path)
    assert (scan.spacing, scan.header.region) == (spacing, box)
