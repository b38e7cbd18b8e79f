import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from sonocad.errors import ImageError
from sonocad.studies.parotid_mri.features import FEATURES, lesion_features
from tests.contour.phantoms import ellipse, scan

LESION = ellipse()
IMAGE = scan(LESION)


def test_the_shape_of_an_ellipse():
    features = lesion_features(IMAGE, LESION, spacing=(0.5, 0.5))
    assert tuple(features) == FEATURES
    assert np.exp(features["lesion_log_area"]) == pytest.approx(np.pi * 7 * 11, rel=0.01)
    assert features["original_shape2D_Elongation"] == pytest.approx(14 / 22, rel=0.01)
    assert features["lesion_ellipticity"] > 0.99


def test_gain_offset_position_and_crop_do_not_matter():
    expected = pytest.approx(lesion_features(IMAGE, LESION), abs=1e-5)
    assert lesion_features(17.3 * IMAGE - 400, LESION) == expected
    assert lesion_features(IMAGE[8:, 25:112], LESION[8:, 25:112]) == expected


def test_contrast_has_a_sign_and_blur_weakens_the_edge():
    bright, dark, blurred = (
        lesion_features(image, LESION) for image in (IMAGE, scan(LESION, -60), ndimage.gaussian_filter(IMAGE, 4))
    )
    for name in ("lesion_ring_contrast", "lesion_edge_rise", "lesion_core_median"):
        assert dark[name] == pytest.approx(-bright[name], rel=0.1) and bright[name] > 0
    assert blurred["lesion_edge_rise"] < 0.6 * bright["lesion_edge_rise"]


@given(arrays(bool, (9, 11)).filter(np.any), st.sampled_from([0, 1]))
def test_any_mask_on_any_image_gives_finite_values(mask, gain):
    assert np.isfinite(list(lesion_features(gain * IMAGE[:9, :11], mask).values())).all()


@pytest.mark.parametrize(("mask", "words"), [(LESION & False, "empty"), (LESION[1:], "shape")])
def test_unusable_masks_are_refused(mask, words):
    with pytest.raises(ImageError, match=words):
        lesion_features(IMAGE, mask)
