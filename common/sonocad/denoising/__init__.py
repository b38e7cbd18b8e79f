"""BM3D denoising and noise estimation on plain arrays. Neither PyTorch nor MONAI is imported."""

from sonocad.denoising.engines import bm3d, reference_bm3d
from sonocad.denoising.noise import estimate_sigma

__all__ = ["bm3d", "estimate_sigma", "reference_bm3d"]
