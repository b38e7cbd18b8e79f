import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, ImageFile

from sonocad.images import Header, load_image, load_volume, read_header


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.bmp", "a.Tif", "é 超声.tiff"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_in_any_wrapping_is_one_channel(tmp_path, grey, name, mode):
    image = Image.fromarray(grey).convert("L" if (name, mode) == ("a.bmp", "LA") else mode)
    image.save(tmp_path / name)
    scan = load_image(tmp_path / name)
    assert scan.pixels.dtype == np.float32
    np.testing.assert_array_equal(scan.pixels, grey[None])
    np.testing.assert_array_equal(scan.display(), grey[None], strict=True)
    assert (scan.value_range, scan.spacing) == ((0, 255), None)
    assert scan.header == read_header(tmp_path / name) == Header((24, 40), 1, "still")


def test_palette_is_applied(tmp_path, grey):
    palette = np.random.default_rng(3).integers(0, 256, (256, 3), dtype=np.uint8)
    image = Image.fromarray(grey)
    image.putpalette(palette.tobytes())
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(load_image(tmp_path / "a.png").pixels, palette[grey].transpose(2, 0, 1))


def test_transparency_is_laid_on_black(tmp_path, colour, grey):
    Image.fromarray(np.dstack([colour, grey])).save(tmp_path / "a.png")
    expected = colour.transpose(2, 0, 1) * (grey / 255)
    np.testing.assert_allclose(load_image(tmp_path / "a.png").pixels, expected, atol=0.51)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("factor", "divisor"), [(1, 2), (257, 2), (4, 1), (4095 / 255, 1), (256, 1)])
def test_deeper_twin_keeps_its_units_and_displays_the_same(tmp_path, grey, suffix, factor, divisor):
    shown = grey // divisor
    deep = np.rint(shown * float(factor)).astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / f"a{suffix}")
    scan = load_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(scan.pixels[0], deep)
    np.testing.assert_array_equal(scan.display()[0], shown)


@pytest.mark.parametrize("peak", [255, 1023, 4095])
def test_one_pixel_past_a_power_of_two_hardly_changes_the_picture(tmp_path, grey, peak):
    deep, shown = (grey * (peak / 255)).astype(np.uint16), []
    for deep[0, 0] in (peak, peak + 1):
        Image.fromarray(deep).save(tmp_path / "a.png")
        shown.append(load_image(tmp_path / "a.png").display())
    np.testing.assert_allclose(*np.array(shown, int), atol=1)


@pytest.mark.parametrize("name", ["é.png", "lzw.tif", "pages.tif", "planes.tif", "big_endian.tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_16_bit_colour_keeps_all_its_bits(tmp_path, name, channels):
    deep = np.random.default_rng(0).integers(0, 4096, (24, 40, channels), dtype=np.uint16)
    deep[..., 3:] = 65535
    path = tmp_path / name
    if name in ("é.png", "lzw.tif"):
        plain = path.with_stem("a")
        compressor = "LZW" if name == "lzw.tif" else ""
        sitk.WriteImage(sitk.GetImageFromArray(deep, isVector=True), plain, useCompression=True, compressor=compressor)
        plain.rename(path)
    elif name == "planes.tif":
        tifffile.imwrite(path, deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    else:
        pages = np.stack([deep[::-1], deep]) if name == "pages.tif" else deep
        tifffile.imwrite(path, pages, photometric="rgb", byteorder=">" if name == "big_endian.tif" else "<")
    np.testing.assert_array_equal(load_image(path).pixels, deep[..., :3].transpose(2, 0, 1))


@pytest.mark.parametrize("level", [-5.0, 0.0, 0.5, 7.5, 1e6])
def test_a_constant_image_has_a_usable_range(tmp_path, level):
    Image.fromarray(np.full((4, 6), level, np.float32)).save(tmp_path / "a.tif")
    black, white = load_image(tmp_path / "a.tif").value_range
    assert black <= level <= white
    assert black < white


UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: np.transpose,
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).T,
    8: np.rot90,
}


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_exif_rotation(tmp_path, grey, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(grey).save(path, exif=exif, **({"quality": 100} if suffix == ".jpg" else {}))
    expected = UPRIGHT[orientation](grey)
    assert read_header(path).shape == expected.shape
    np.testing.assert_allclose(load_image(path).pixels[0], expected, atol=2 if suffix == ".jpg" else 0)


def test_tiff_pages_are_a_cine_with_the_same_channels_throughout(tmp_path, grey, colour):
    path = tmp_path / "a.tif"
    pages = [Image.fromarray(page) for page in (grey, colour, 255 - grey)]
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_lzw")
    assert read_header(path) == Header((24, 40), 3, "cine")
    np.testing.assert_array_equal(load_image(path).pixels, colour.transpose(2, 0, 1))
    np.testing.assert_array_equal(load_image(path, 2).pixels, [255 - grey] * 3)
    assert load_volume(path).pixels.shape == (3, 3, 24, 40)


def test_a_cameras_preview_is_not_a_frame(tmp_path, colour):
    image = Image.fromarray(colour)
    image.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[image.reduce(2)])
    assert load_image(tmp_path / "a.jpg").header == Header((24, 40))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif"])
def test_header_decodes_nothing(tmp_path, grey, suffix, monkeypatch):
    Image.fromarray(grey).save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    assert read_header(tmp_path / f"a{suffix}").shape == (24, 40)
