import numpy as np
from PIL import Image

from sonocad.transforms import ToGreyd

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def test_grey_is_pillows_luma():
    grey = ToGreyd("image")({"image": RGB.transpose(2, 0, 1).astype(np.float32)})["image"]
    np.testing.assert_allclose(grey[0], Image.fromarray(RGB).convert("L"), atol=0.51)
