"""Outlining a lesion in the user's region with a geodesic active contour. Nothing here imports PyTorch or MONAI."""

from sonocad.contour.outline import outline
from sonocad.contour.settings import ContourError, Settings

__all__ = ["ContourError", "Settings", "outline"]
