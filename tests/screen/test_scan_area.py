import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from sonocad.errors import ImageError
from sonocad.screen.scan_area import find_scan_area, scan_box

Y, X = np.mgrid[:480, :640]


def fan(apex, near, far, angle):
    radius = np.hypot(X - 330, Y - apex)
    return (radius > near) & (radius < far) & (np.abs(np.arctan2(X - 330, Y - apex)) < angle)


ROWS = (Y >= 60) & (Y < 400)
FIELDS = {
    "rectangle": ROWS & (np.abs(X - 330) < 200),
    "trapezoid": ROWS & (np.abs(X - 330) < 120 + 0.27 * Y),
    "sector": fan(60, 5, 350, 0.68),
    "convex": fan(-60, 140, 470, 0.5),
    "split": ROWS & (np.abs(X - 330) < 210) & (np.abs(X - 330) > 5),
}


def screen(field, *, gain=1.0, level=0, quality=None):
    """A field of speckle under a header band, with side text, a grey bar, a ruler and an ECG trace."""
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=field.shape), (0.8, 2))
    tissue = gain * (120 - 0.2 * Y) * np.exp(0.25 * speckle / speckle.std())
    pixels = np.where(field, tissue.clip(0, 255), level)
    pixels[:60] = 70
    pixels[100:300, 600:616] = np.linspace(255, 0, 200)[:, None]
    pixels[60:400:20, 578:586] = 220
    picture = Image.fromarray(pixels.astype(np.uint8))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    draw.text((10, 38), "DOE, JANE  1957-03-02  GENERAL HOSPITAL  ID 4471203", fill=255, font=font)
    draw.text((6, 80), "Gain 60\n12 MHz\nDR 65\nMap H\nMI 1.1", fill=255, font=font, spacing=1)
    draw.line([(x, 450 - 20 * (x % 80 == 0)) for x in range(100, 560, 5)], fill=200, width=2)
    if quality:
        picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        picture = Image.open(buffer)
    return np.array(picture)[None]


@pytest.mark.parametrize("options", [{}, {"quality": 70}, {"level": 25}], ids=["plain", "jpeg", "grey"])
@pytest.mark.parametrize("shape", FIELDS)
def test_field_is_found_without_the_furniture(shape, options):
    field = FIELDS[shape]
    area = find_scan_area(screen(field, **options))
    assert area[field].mean() > 0.97
    assert field[area].mean() > 0.92
    assert not (area[:56].any() or area[425:].any() or area[:, :80].any() or area[:, 576:].any())


@pytest.mark.parametrize("shape", ["rectangle", "trapezoid", "convex"])
def test_anechoic_parts_that_touch_the_edge_stay(shape):
    field = FIELDS[shape]
    dark = (np.hypot(X - 160, Y - 240) < 45) | ((X > 440) & (Y > 250)) | ((np.abs(X - 300) < 25) & (Y > 150))
    area = find_scan_area(screen(field, gain=~dark))
    assert area[field & dark].mean() > 0.9


def test_depths_that_fade_to_black_stay():
    field = FIELDS["rectangle"]
    area = find_scan_area(screen(field, gain=np.clip((300 - Y) / 200, 0, 1) ** 2))
    assert area[field].mean() > 0.98
    assert not area[435:].any()


def test_box_bounds_the_mask_for_any_dtype_and_channels():
    image = screen(FIELDS["sector"])[:, :477, :500]
    rows, columns = np.nonzero(find_scan_area(image))
    expected = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert scan_box(image) == scan_box(image.repeat(3, axis=0).astype(np.float32)) == expected


@pytest.mark.parametrize("level", [0, 90, 255, np.nan])
def test_blank_image_is_all_scan(level):
    assert find_scan_area(np.full((1, 50, 70), level)).all()


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 256))
def test_any_size_gives_a_mask_with_something_in_it(rows, columns, top):
    area = find_scan_area(np.random.default_rng(0).integers(0, top, (1, rows, columns)))
    assert area.shape == (rows, columns)
    assert area.any()


def test_channel_last_image_is_refused():
    with pytest.raises(ImageError, match=r"\(64, 64, 3\)"):
        find_scan_area(np.zeros((64, 64, 3)))


def grey(path):
    return np.array(Image.open(path).convert("L"))[None]


@pytest.mark.parametrize(("name", "least", "most"), [("busi", 0.9, 1), ("brain_t1", 0.25, 0.9)])
def test_real_lesions_stay_inside(shared_data, name, least, most):
    for row in pd.read_csv(shared_data / name / "cases.csv").sample(12, random_state=0).itertuples():
        area = find_scan_area(grey(shared_data / name / row.image))
        assert least <= area.mean() <= most
        if isinstance(row.mask, str):
            assert area[grey(shared_data / name / row.mask.split("|")[0])[0] > 127].all()


def test_real_side_panels_are_left_out(shared_data):
    box = scan_box(grey(shared_data / "harmonicss" / "Anonymized images" / "108.jpg"))
    np.testing.assert_allclose(box, (108, 0, 824, 584), atol=10)
