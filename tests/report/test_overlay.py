import numpy as np
import pytest
from PIL import Image

from sonocad.report.overlay import draw_overlay
from sonocad.report.png import write_png


def test_the_hottest_heat_map_keeps_the_brightness_of_the_tissue_and_has_a_caption():
    picture = np.random.default_rng(0).integers(55, 130, (1, 200, 400), np.uint8)
    heat = np.ones((200, 400), np.float32)
    overlay = draw_overlay(picture, mask=None, reference=None, box=None, heat=heat, caption="x", note=None)
    panel = overlay.crop((400, 0, 800, 200))
    np.testing.assert_allclose(np.asarray(panel.convert("L"), int), picture[0], atol=1)
    assert np.ptp(np.asarray(panel), axis=2).min() > 100
    assert np.asarray(overlay)[200:, 400:].any()


@pytest.mark.parametrize("shape", [(1, 1), (37, 52)])
def test_pillow_reads_the_pixels_that_were_written(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    write_png(tmp_path / "a.png", Image.fromarray(pixels))
    with Image.open(tmp_path / "a.png") as picture:
        picture.verify()
    with Image.open(tmp_path / "a.png") as picture:
        np.testing.assert_array_equal(picture, pixels)
