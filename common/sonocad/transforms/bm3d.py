"""BM3D denoising as a transform."""

import numpy as np
import torch
from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import Transform
from monai.utils import convert_to_dst_type, convert_to_numpy

from sonocad.denoising import bm3d, reference_bm3d
from sonocad.denoising.checks import checked_sigma
from sonocad.denoising.engines import reference_package
from sonocad.errors import ImageError, SonocadError
from sonocad.transforms.each_key import EachKey

ENGINES = ("sonocad", "bm3d")


class BM3D(Transform):
    """Denoise a (channel, row, column) or (channel, slice, row, column) image, each plane on its own.

    The result is float32, of the input's kind and with its metadata. It takes as many threads as PyTorch does, so
    one in a worker.

    Args:
        sigma: the noise's standard deviation, in the image's own units. By default it is estimated for each plane.
        engine: `sonocad`, or `bm3d` for the package of that name, which is for non-commercial use only.

    Example:
        >>> clean = BM3D(sigma=10)(noisy)
    """

    def __init__(self, sigma: float | None = None, engine: str = "sonocad") -> None:
        if engine not in ENGINES:
            raise SonocadError(f"BM3D has no engine {engine!r}. Choose {' or '.join(map(repr, ENGINES))}.")
        if engine == "bm3d":
            reference_package()
        self.sigma, self.engine = checked_sigma(sigma), engine

    def __call__(self, img: NdarrayOrTensor) -> NdarrayOrTensor:
        image = convert_to_numpy(img)
        if image.ndim not in (3, 4):
            raise ImageError(
                f"BM3D needs (channel, row, column) or (channel, slice, row, column), not the shape {image.shape}. "
                "Give a plain 2D image a channel with image[None]."
            )
        clean = np.empty(image.shape, np.float32)
        for plane in np.ndindex(image.shape[:-2]):
            if self.engine == "bm3d":
                clean[plane] = reference_bm3d(image[plane], self.sigma)
            else:
                clean[plane] = bm3d(image[plane], self.sigma, threads=torch.get_num_threads())
        return convert_to_dst_type(clean, img, dtype=torch.float32)[0]


class BM3Dd(EachKey):
    """Dictionary form of `BM3D`."""

    def __init__(
        self,
        keys: KeysCollection,
        sigma: float | None = None,
        engine: str = "sonocad",
        *,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys=allow_missing_keys)
        self.transform = BM3D(sigma, engine)
