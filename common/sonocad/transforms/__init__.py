"""Transforms on (channel, row, column) arrays, as array and dictionary pairs."""

from sonocad.screen.reference import reference_mask
from sonocad.transforms.bm3d import BM3D, BM3Dd
from sonocad.transforms.dot_contour import DotContourToMask, DotContourToMaskd, PaintOutDots, PaintOutDotsd
from sonocad.transforms.geodesic import GeodesicContour, GeodesicContourd
from sonocad.transforms.intensity import ToGrey, ToGreyd
from sonocad.transforms.load import LoadScand, LoadVolumed
from sonocad.transforms.marks import PaintOutMarks, PaintOutMarksd
from sonocad.transforms.network_input import NormaliseScand, ToNetworkInputd
from sonocad.transforms.radiomics import Radiomics, Radiomicsd
from sonocad.transforms.window import CropToRegiond, CropToScan, CropToScand, RestoreGridd

__all__ = [
    "BM3D",
    "BM3Dd",
    "CropToRegiond",
    "CropToScan",
    "CropToScand",
    "DotContourToMask",
    "DotContourToMaskd",
    "GeodesicContour",
    "GeodesicContourd",
    "LoadScand",
    "LoadVolumed",
    "NormaliseScand",
    "PaintOutDots",
    "PaintOutDotsd",
    "PaintOutMarks",
    "PaintOutMarksd",
    "Radiomics",
    "Radiomicsd",
    "RestoreGridd",
    "ToGrey",
    "ToGreyd",
    "ToNetworkInputd",
    "reference_mask",
]
