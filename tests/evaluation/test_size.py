import numpy as np
import pytest

from sonocad.evaluation.size import lesion_size


def test_the_largest_ellipse_in_closed_form_with_uneven_spacing():
    y, x = np.mgrid[:200, :300]
    mask = ((y - 90) / 60) ** 2 + ((x - 120) / 80) ** 2 <= 1
    mask[190:, 280:] = True
    assert lesion_size(mask, (0.2, 0.1)) == pytest.approx((120 * 0.2, np.pi * 12 * 8), rel=0.01)


def test_one_pixel_has_its_own_size():
    assert lesion_size(np.ones((1, 1), bool), (0.5, 0.5)) == (0.5, 0.25)
