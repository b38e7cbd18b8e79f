import numpy as np
from PIL import Image
from scipy import ndimage

from sonocad.transforms import RandEdgeBlendd, ToGreyd

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def test_grey_is_pillows_luma():
    grey = ToGreyd("image")({"image": RGB.transpose(2, 0, 1).astype(np.float32)})["image"]
    np.testing.assert_allclose(grey[0], Image.fromarray(RGB).convert("L"), atol=0.51)


def test_an_edge_blend_mixes_in_scipys_laplacian_and_follows_its_seed():
    image = RGB[None, ..., 0].astype(np.float32)
    first, again = (RandEdgeBlendd("x", prob=1, alpha=0.5).set_random_state(3)({"x": image})["x"] for _ in range(2))
    edges = np.abs(ndimage.laplace(image, mode="nearest"))
    weight = ((first - image) * (edges - image)).sum() / ((edges - image) ** 2).sum()
    assert 0 < weight < 0.5
    np.testing.assert_allclose(first, (1 - weight) * image + weight * edges, atol=1e-3)
    assert np.array_equal(first, again)
