import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from sonocad.screen.filters import dilate
from sonocad.screen.marks import find_marks
from sonocad.transforms import PaintOutMarks, PaintOutMarksd

Y, X = np.mgrid[:240, :360]


def tissue():
    """Speckle under a bright, wavy fascia."""
    speckle = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=Y.shape), (0.8, 2))
    fascia = 170 * np.exp(-(((Y - 40 - 12 * np.sin(X / 40)) / 2) ** 2))
    return (80 * np.exp(0.2 * speckle / speckle.std()) + fascia).clip(0, 255).astype(np.uint8)


def marked(pen, *, colour=(255, 255, 255), ground=None):
    layer = Image.new("L", Y.shape[::-1])
    pen(ImageDraw.Draw(layer))
    picture = Image.fromarray(tissue() if ground is None else ground).convert("RGB")
    picture.paste(colour, mask=layer)
    return np.array(picture).transpose(2, 0, 1), np.array(layer) > 64


def text(draw, size=18):
    draw.text((60, 150), "LEFT GRADE 3", fill=255, font=ImageFont.load_default(size))


def plus(draw):
    draw.line((92, 120, 108, 120), fill=255, width=2)
    draw.line((100, 112, 100, 128), fill=255, width=2)


def cross(draw):
    draw.line((94, 114, 106, 126), fill=255)
    draw.line((94, 126, 106, 114), fill=255)


def body_marker(draw):
    draw.ellipse((270, 160, 330, 220), outline=255)
    draw.line((300, 160, 300, 220), fill=255)
    draw.line((305, 175, 322, 175), fill=255, width=3)


@pytest.mark.parametrize("colour", [(255, 255, 255), (190, 190, 190), (255, 255, 0), (0, 200, 255)])
@pytest.mark.parametrize(
    "pen", [text, lambda draw: text(draw, 11), lambda draw: text(draw, 36), plus, cross, body_marker]
)
def test_marks_are_found_and_little_else(pen, colour):
    image, ink = marked(pen, colour=colour)
    marks = find_marks(image)
    assert marks[ink].mean() > 0.95
    assert not (marks & ~dilate(ink, 14, 14)).any()


@pytest.mark.parametrize(("box", "colour"), [(20, (255, 255, 255)), (220, (0, 0, 0))])
def test_backing_box_goes_with_its_text(box, colour):
    ground = tissue()
    ground[149:173, 56:190] = box
    image, _ = marked(text, colour=colour, ground=ground)
    assert find_marks(image)[149:173, 56:190].mean() > 0.95


def test_fascia_speckle_and_doppler_flow_are_not_marks():
    image = tissue()[None].repeat(3, axis=0)
    assert not find_marks(image).any()
    across = np.abs(X - 180 - 6 * np.sin(Y / 15))
    vessel = (across < 4) & (Y > 90)
    image[:, vessel] = np.stack([np.full_like(X, 255), 255 - 60 * across, 0 * X])[:, vessel]
    assert not find_marks(image).any()


def test_paint_looks_like_the_tissue_and_stays_within_the_marks():
    image, ink = marked(text)
    before = image.copy()
    painted = PaintOutMarks()(image)
    np.testing.assert_array_equal(image, before)
    np.testing.assert_array_equal(painted[:, ~find_marks(image)], image[:, ~find_marks(image)])
    assert painted[0, ink].mean() == pytest.approx(tissue()[ink].mean(), abs=6)
    assert painted[0, ink].std() == pytest.approx(tissue()[ink].std(), rel=0.4)
    assert not find_marks(painted).any()


@pytest.mark.parametrize("container", [np.array, torch.tensor, MetaTensor])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_container_and_dtype_are_kept(container, dtype):
    image = container(marked(plus)[0][:1].astype(dtype))
    result = PaintOutMarksd("image")({"image": image, "label": 1})
    painted = result["image"]
    assert (type(painted), painted.dtype, painted.shape) == (type(image), image.dtype, image.shape)
    assert painted[0, 120, 100] < 150 < image[0, 120, 100]
    assert result["label"] == 1


def test_metadata_is_kept():
    image = MetaTensor(marked(plus)[0], affine=2 * torch.eye(4), meta={"case": "a"})
    painted = PaintOutMarks()(image)
    assert painted.meta["case"] == "a"
    assert torch.equal(painted.affine, image.affine)


@given(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40))
def test_any_size_is_taken(channels, rows, columns):
    image = np.random.default_rng(0).choice([0, 255], (channels, rows, columns))
    assert PaintOutMarks()(image).shape == image.shape


def test_real_burned_in_grade_is_painted_out(shared_data):
    image = np.array(Image.open(shared_data / "harmonicss/Anonymized images/017.jpg").convert("L"))[None]
    line = np.s_[0, 390:430, 70:370]
    assert (image[line] > 200).sum() > 500
    assert PaintOutMarks()(image)[line].max() < 170
    assert find_marks(image).mean() < 0.03


def test_the_dotted_line_between_two_calipers_is_found():
    def measurement(draw):
        for x in 120, 300:
            draw.line((x - 7, 200, x + 7, 200), 255)
            draw.line((x, 193, x, 207), 255)
        draw.point([(x, 200) for x in range(120, 300, 6)], 255)

    image, ink = marked(measurement)
    assert find_marks(image)[ink].mean() > 0.95


def hollow_caliper(draw):
    for x in 100, 220:
        for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
            draw.line((x + 2 * dx, 120 + 2 * dy, x + 5 * dx, 120 + 5 * dy), fill=255)


@pytest.mark.parametrize("colour", [(200, 200, 90), (110, 220, 130), (90, 200, 210)])
def test_calipers_no_brighter_than_the_tissue_are_painted_out_by_their_colour(colour):
    image, ink = marked(hollow_caliper, colour=colour, ground=np.minimum(tissue(), 130) + np.uint8(100))
    assert np.ptp(PaintOutMarks()(image), axis=0).max() == 0
    assert np.ptp(PaintOutMarks(by_colour=False)(image), axis=0)[ink].min() > 100


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.85, 0.5), (0.5, 0.9, 1)])
def test_colour_changes_nothing_on_a_grey_or_tinted_scan(tint):
    image = (marked(plus)[0] * np.reshape(tint, (3, 1, 1))).astype(np.uint8)
    np.testing.assert_array_equal(PaintOutMarks()(image), PaintOutMarks(by_colour=False)(image))
