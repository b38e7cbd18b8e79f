import numpy as np
import pytest
from PIL import Image

from sonocad.evaluation.size import ellipse_circumference, lesion_size
from tests.support import read_rows


def test_the_largest_ellipse_in_closed_form_with_uneven_spacing():
    y, x = np.mgrid[:200, :300]
    mask = ((y - 90) / 60) ** 2 + ((x - 120) / 80) ** 2 <= 1
    mask[190:, 280:] = True
    assert lesion_size(mask, (0.2, 0.1)) == pytest.approx((120 * 0.2, np.pi * 12 * 8), rel=0.01)


def test_one_pixel_has_its_own_size():
    assert lesion_size(np.ones((1, 1), bool), (0.5, 0.5)) == (0.5, 0.25)


@pytest.mark.parametrize("rows", [400, 250])
def test_the_circumference_of_a_tilted_ellipse_under_oblong_pixels_even_if_the_edge_cuts_it(rows):
    y, x = np.mgrid[:rows, :300] * np.array([0.2, 0.4])[:, None, None] - np.array([38, 55])[:, None, None]
    along, across = 0.8 * x + 0.6 * y, 0.8 * y - 0.6 * x
    mask = (along / 40) ** 2 + (across / 25) ** 2 <= 1
    mask[180:190, 130:140], mask[:3, :3] = False, True
    ramanujan = np.pi * (3 * (40 + 25) - np.sqrt((3 * 40 + 25) * (40 + 3 * 25)))
    assert ellipse_circumference(mask, (0.2, 0.4)) == pytest.approx(ramanujan, rel=0.002)


def test_too_little_outline_gives_no_circumference():
    y, x = np.mgrid[:60, :200]
    for mask in y >= 0, y < 20, (y > 10) & (y < 20), np.hypot(y + 40, x - 100) < 80, (y == 5) & (x == 5):
        assert ellipse_circumference(mask, (1, 1)) is None


def test_circumferences_of_fetal_heads_match_the_sonographers(shared_data):
    folder = shared_data / "hc18"
    for row in read_rows(folder / "cases.csv")[::20]:
        mask = np.asarray(Image.open(folder / row["mask"])) > 0
        found = ellipse_circumference(mask, [float(row["spacing_mm"])] * 2)
        assert found == pytest.approx(float(row["circumference_mm"]), rel=0.015)
