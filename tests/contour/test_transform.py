import numpy as np
import pytest
import torch

from sonocad.contour import ContourError
from sonocad.transforms.geodesic import GeodesicContour, GeodesicContourd
from tests.contour.phantoms import box, dice, ellipse, ellipsoid, scan

LESION = ellipse()


def test_a_tensor_gives_a_tensor_of_zeros_and_ones():
    mask = GeodesicContour(polarity="bright")(torch.tensor(scan(LESION)[None], dtype=torch.float32), box(LESION))
    assert mask.shape == (1, 96, 128) and mask.dtype == torch.float32 and mask.unique().tolist() == [0, 1]
    assert dice(mask[0].numpy() > 0, LESION) > 0.97


def test_the_dictionary_form_starts_on_the_frame_and_allows_for_a_crop():
    truth = ellipsoid(thickness=6, centre=(3, 44, 70))
    image = scan(truth)[None, :, 10:, 25:]
    item = {"image": image, "roi": box(truth), "frame": 3, "spacing": (6, 1, 1), "window": (25, 10, 128, 96)}
    result = GeodesicContourd("image")(item)
    assert result["image"] is image and "mask" not in item
    assert dice(result["mask"][0] > 0, truth[:, 10:, 25:]) > 0.97


def test_a_volume_whose_gap_between_slices_is_unknown():
    truth = ellipsoid(thickness=6, centre=(3, 44, 70))
    item = {"image": scan(truth)[None], "roi": box(truth), "frame": 3, "spacing": (0.5, 0.5)}
    assert dice(GeodesicContourd("image")(item)["mask"][0] > 0, truth) > 0.9


@pytest.mark.parametrize(("channels", "roi", "words"), [(3, (0, 0, 9, 9), "one channel"), (1, None, "needs a `roi`")])
def test_colour_and_a_missing_region_are_refused(channels, roi, words):
    with pytest.raises(ContourError, match=words):
        GeodesicContourd("image")({"image": np.zeros((channels, 20, 20)), "roi": roi})
