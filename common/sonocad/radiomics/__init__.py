"""Radiomics with PyRadiomics's names and values. Importing it loads neither PyTorch nor MONAI."""

from sonocad.radiomics.columns import feature_names
from sonocad.radiomics.engine import extract
from sonocad.radiomics.itk import Placement
from sonocad.radiomics.settings import Settings

__all__ = ["Placement", "Settings", "extract", "feature_names"]
