import numpy as np
from scipy import ndimage

from sonocad.audit.thumbnails import blur, box_mean

PLANE = np.random.default_rng(0).random((37, 52), np.float32)


def test_the_filters_are_scipys():
    np.testing.assert_allclose(blur(PLANE, 1.2, 2.5), ndimage.gaussian_filter(PLANE, (1.2, 2.5), truncate=3), atol=1e-6)
    np.testing.assert_allclose(box_mean(PLANE, 9), ndimage.uniform_filter(PLANE, 9), atol=1e-6)
