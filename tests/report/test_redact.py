import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from sonocad.errors import SonocadError
from sonocad.report.redact import redact
from sonocad.screen import text

SCAN = np.s_[50:350, 80:560]


def screen(words="", at=(0, 0), *, size=16, colour=(255, 255, 255), header=0, quality=None):
    """A screen with words on it, and the mask of their ink."""
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 480)), (0.8, 2))
    pixels = np.zeros((400, 640), np.uint8)
    pixels[:50] = header
    pixels[SCAN] = (90 * np.exp(0.2 * speckle / speckle.std())).clip(0, 255)
    layer = Image.new("L", (640, 400))
    ImageDraw.Draw(layer).text(at, words, fill=255, font=ImageFont.load_default(size))
    picture = Image.fromarray(pixels).convert("RGB")
    picture.paste(colour, mask=layer)
    if quality:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        picture = Image.open(buffer)
    return np.array(picture).transpose(2, 0, 1), np.array(layer) > 0


@pytest.mark.parametrize(("colour", "quality"), [((200, 200, 200), 50), ((255, 255, 0), 50), ((0, 0, 0), None)])
@pytest.mark.parametrize("size", [10, 16, 30, 52])
def test_name_on_tissue_is_gone_and_tissue_stays(size, colour, quality):
    image, ink = screen("Kowalska, J. 1957", (110, 200), size=size, colour=colour, quality=quality)
    picture = redact(image)
    assert not picture[:, ink].any()
    assert (picture == image).all(axis=0)[SCAN].mean() > 0.7


@pytest.mark.parametrize("header", [0, 200])
@pytest.mark.parametrize("at", [(90, 10), (90, 33), (90, 40), (2, 150), (548, 150), (200, 341)])
def test_name_at_the_edge_of_the_scan_is_gone(at, header):
    image, ink = screen("DOE^JANE 4471203", at, header=header, quality=85)
    assert not redact(image)[:, ink].any()


@pytest.mark.parametrize("words", ["Li Wu", "AVA WAX", "7747", "DOE, JANE\n1957-03-02\nID 4471203"])
def test_short_slanted_and_stacked_lines_are_gone(words):
    image, ink = screen(words, (200, 150))
    assert not redact(image)[:, ink].any()


@pytest.mark.parametrize("scale", [3, 5])
def test_a_name_on_a_large_screen_is_gone(scale):
    image, ink = screen("DOE, JANE 4471203", (110, 200), size=30)
    size = 640 * scale + 1, 400 * scale + 1
    image = np.stack([Image.fromarray(plane).resize(size) for plane in image])
    picture = redact(image)
    assert not picture[:, np.array(Image.fromarray(ink).resize(size))].any()
    assert (picture == image)[:, 55 * scale : 180 * scale, 85 * scale : 555 * scale].mean() > 0.95


def test_a_name_that_runs_up_the_scan_is_gone():
    image, _ = screen()
    letters = np.rot90(screen("KOWALSKA 4471203", size=16)[1][:24, :200])
    image[:, 100:300, 500:524][:, letters] = 255
    picture = redact(image)
    assert not picture[:, 100:300, 500:524][:, letters].any()
    assert (picture == image).all(axis=0)[SCAN].mean() > 0.85


def test_screen_of_nothing_but_text_is_blanked():
    image, _ = screen("Name: Jane Doe\nBorn: 1957-03-02\nID: 4471203", (100, 360), size=10)
    image[:, :355] = 0
    assert not redact(image).any()


def test_blank_does_not_show_where_the_words_end():
    image, ink = screen("Al de la Montgomery", (200, 200))
    assert not redact(image)[:, *ndimage.find_objects(ink.astype(int))[0]].any()


@pytest.mark.parametrize("angle", [0, 35, 90, 150, 270])
def test_a_faint_name_at_any_angle_is_gone(angle):
    image, _ = screen()
    ink = np.array(Image.fromarray(screen("MUSTERFRAU, ERIKA", (235, 190), size=18)[1]).rotate(angle))
    image[:, ink] = 125
    picture = redact(image)
    assert not picture[:, ink].any()
    assert (picture == image).all(axis=0)[SCAN].mean() > 0.85


@pytest.mark.parametrize("at", [(100, -8), (100, 286), (-20, 150), (440, 150)])
def test_a_name_that_the_edge_of_the_image_cuts_is_gone(at):
    image, ink = screen("DOE, JANE", (at[0] + 80, at[1] + 50))
    assert not redact(image[:, *SCAN])[:, ink[SCAN]].any()


def test_a_coloured_line_that_the_edge_cuts_lengthwise_is_gone():
    image, ink = screen("1 D 2.74cm", (400, 338), colour=(235, 235, 90), quality=85)
    assert not redact(image[:, *SCAN])[:, ink[SCAN]].any()


def test_without_the_detector_there_is_no_picture(monkeypatch, tmp_path):
    (tmp_path / "detector.onnx").write_bytes(text.MODEL.read_bytes()[:1000])
    monkeypatch.setattr(text, "MODEL", tmp_path / "detector.onnx")
    text._detector.cache_clear()
    with pytest.raises(SonocadError, match="text detector cannot run"):
        redact(screen()[0])


def test_clean_scan_is_kept_and_the_input_is_untouched():
    image, _ = screen(header=70)
    picture = redact(image.astype(np.float32))
    assert picture.dtype == np.uint8
    assert (picture == image)[:, 54:346, 80:560].all()
    assert not picture[:, :46].any()
    assert not np.shares_memory(redact(image), image)
    assert image[:, :46].all()


@pytest.mark.parametrize("region", [(100, 120, 300, 200), (-5, 120, 9000, 200)])
def test_outside_the_region_is_black(region):
    rows, columns = np.nonzero(redact(screen()[0], region=region)[0])
    assert (rows.min(), rows.max() + 1) == (120, 200)
    assert (columns.min(), columns.max() + 1) == (max(region[0], 80), min(region[2], 560))


@given(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40))
def test_any_size_is_taken(channels, rows, columns):
    image = np.random.default_rng(0).choice([0, 255], (channels, rows, columns))
    assert redact(image).shape == image.shape


def test_real_burned_in_grade_is_gone(shared_data):
    image = np.array(Image.open(shared_data / "harmonicss/Anonymized images/017.jpg").convert("L"))[None]
    picture = redact(image)
    assert not picture[0, 398:422, 80:360].any()
    assert (picture == image).mean() > 0.9


@pytest.mark.parametrize(("name", "header"), [("examples_palette", 58), ("examples_rgb_color", 50)])
def test_real_headers_are_gone(shared_data, name, header):
    from sonocad.images import load_image

    picture = redact(load_image(shared_data / "dicom" / f"{name}.dcm").display())
    assert not picture[:, :header].any()
    assert picture[:, header:].any()


def test_small_coloured_text_that_jpeg_has_smeared_is_gone():
    image, ink = screen("WAX, AVA", (200, 150), size=13, colour=(60, 230, 60), quality=50)
    assert not redact(image)[:, ink].any()
