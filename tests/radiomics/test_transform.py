import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from sonocad.errors import ImageError
from sonocad.transforms.radiomics import Radiomics, Radiomicsd
from tests.radiomics.reference import assert_same, pyradiomics

IMAGE = np.random.default_rng(0).integers(0, 256, (1, 20, 31), np.uint8)
MASK = np.tri(20, 31, dtype=bool)[None]


def test_a_loaded_tensor_gives_the_values_of_its_file():
    radiomics = Radiomics(bin_width=20, filters=["wavelet"])
    features = radiomics(MetaTensor(IMAGE).float(), torch.tensor(MASK).float(), (0.5, 0.2))
    assert features.dtype == torch.float64
    expected = pyradiomics(IMAGE[0], MASK[0], (0.5, 0.2), binWidth=20.0, images={"Original": {}, "Wavelet": {}})
    assert_same(dict(zip(radiomics.names, features.tolist(), strict=True)), expected)


@pytest.mark.parametrize(("spacing", "area"), [(None, 1), (0.5, 0.25), ([2, 3], 6)])
def test_the_dictionary_form_adds_a_key(spacing, area):
    radiomics = Radiomicsd("image", classes=["shape2D"], features=["shape2D_PixelSurface"])
    item = radiomics({"image": IMAGE, "mask": MASK, "spacing_mm": spacing})
    assert item["image"] is IMAGE
    assert item["image_radiomics"].tolist() == [MASK.sum() * area]


def test_colour_is_refused():
    with pytest.raises(ImageError, match="ToGrey"):
        Radiomics()(IMAGE.repeat(3, axis=0), MASK)
