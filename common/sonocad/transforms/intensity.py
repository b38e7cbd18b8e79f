"""Intensity transforms that MONAI lacks."""

from monai.config import NdarrayOrTensor
from monai.transforms import Transform

from sonocad.transforms.each_key import EachKey


class ToGrey(Transform):
    """Turn RGB into one channel of luma (ITU-R BT.601). A grey image passes unchanged."""

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        return img if len(img) == 1 else (0.299 * img[0] + 0.587 * img[1] + 0.114 * img[2])[None]


class ToGreyd(EachKey):
    """Dictionary form of `ToGrey`."""

    transform = ToGrey()
