import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from sonocad.audit.survey import survey_image
from tests.audit.copies import draw_calipers, draw_text


def logo(picture, rng):
    ImageDraw.Draw(picture).text((6, 0), "GE", fill=255, font=ImageFont.load_default(18))


def doppler_box(picture, rng):
    ImageDraw.Draw(picture).rectangle((100, 60, 300, 200), outline=255, width=2)


@pytest.mark.parametrize(
    ("pens", "expected"),
    [
        ([], set()),
        ([logo], set()),
        ([draw_calipers], {"calipers"}),
        ([draw_text], {"text"}),
        ([draw_calipers, draw_text], {"calipers", "text"}),
        ([doppler_box], {"doppler"}),
    ],
)
def test_drawn_marks_are_named(scans, pens, expected):
    rng = np.random.default_rng(0)
    for scan in scans[:3]:
        picture = Image.fromarray(scan[0]).copy()
        for pen in pens:
            pen(picture, rng)
        assert survey_image(np.array(picture)[None]).marks == expected


def test_flow_is_doppler_and_a_tint_is_not(scans):
    image = scans[0].repeat(3, axis=0)
    assert not survey_image((image * np.reshape([1, 0.8, 0.4], (3, 1, 1))).astype(np.uint8)).marks
    image[:, 100:120, 150:190] = np.reshape([220, 30, 10], (3, 1, 1))
    assert "doppler" in survey_image(image).marks


@pytest.mark.parametrize("gap", [0, 10])
def test_two_scans_side_by_side_are_a_split_screen(scans, gap):
    halves = [scans[0][..., 50:350], np.zeros((1, 300, gap), np.uint8), scans[1][..., 50:350]]
    assert "split" in survey_image(np.concatenate(halves, axis=2)).marks


@pytest.mark.parametrize("colour", [(230, 230, 110), (130, 230, 160)])
def test_coloured_calipers_with_a_hollow_centre_are_named(scans, colour):
    picture = Image.fromarray(scans[0][0]).convert("RGB")
    for x in 120, 260:
        for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
            ImageDraw.Draw(picture).line((x + 2 * dx, 150 + 2 * dy, x + 7 * dx, 150 + 7 * dy), colour, 2)
    picture.save(stream := io.BytesIO(), "JPEG", quality=85)
    assert survey_image(np.array(Image.open(stream)).transpose(2, 0, 1)).marks == {"calipers"}
