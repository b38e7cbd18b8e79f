import numpy as np
from scipy import ndimage

from sonocad.studies.gss.augmentation import RandEdgeBlendd


def test_an_edge_blend_mixes_in_scipys_laplacian_and_follows_its_seed():
    image = np.random.default_rng(0).integers(0, 256, (1, 5, 7)).astype(np.float32)
    first, again = (RandEdgeBlendd("x", prob=1, alpha=0.5).set_random_state(3)({"x": image})["x"] for _ in range(2))
    edges = np.abs(ndimage.laplace(image, mode="nearest"))
    weight = ((first - image) * (edges - image)).sum() / ((edges - image) ** 2).sum()
    assert 0 < weight < 0.5
    np.testing.assert_allclose(first, (1 - weight) * image + weight * edges, atol=1e-3)
    assert np.array_equal(first, again)
