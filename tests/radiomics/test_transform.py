import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from sonocad.errors import ImageError
from sonocad.transforms import LoadScand
from sonocad.transforms.radiomics import Radiomics, Radiomicsd
from tests.cohort.exports import dicom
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
    item = radiomics({"image": IMAGE, "mask": MASK, "spacing": spacing})
    assert item["image"] is IMAGE
    assert item["image_radiomics"].tolist() == [MASK.sum() * area]


@pytest.mark.parametrize(("in_table", "area"), [(None, 0.125), (2, 4)])
def test_a_loaded_scan_brings_its_spacing(tmp_path, in_table, area):
    path = dicom(tmp_path / "scan", "P1", pixels=IMAGE[0], PixelSpacing=[0.5, 0.25])
    item = LoadScand()({"image": path, "spacing_mm": in_table}) | {"mask": MASK}
    radiomics = Radiomicsd("image", classes=["shape2D"], features=["shape2D_PixelSurface"])
    assert radiomics(item)["image_radiomics"].tolist() == [MASK.sum() * area]


def test_colour_is_refused():
    with pytest.raises(ImageError, match="ToGrey"):
        Radiomics()(IMAGE.repeat(3, axis=0), MASK)
