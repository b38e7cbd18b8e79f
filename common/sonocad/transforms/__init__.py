"""Transforms on (channel, row, column) arrays, as array and dictionary pairs."""

from sonocad.transforms.dot_contour import DotContourToMask, DotContourToMaskd, PaintOutDots, PaintOutDotsd
from sonocad.transforms.intensity import RandEdgeBlend, RandEdgeBlendd, ToGrey, ToGreyd
from sonocad.transforms.load import LoadScand, reference_mask
from sonocad.transforms.marks import PaintOutMarks, PaintOutMarksd
from sonocad.transforms.scene import ToScened
from sonocad.transforms.window import CropToScan, CropToScand, RestoreGridd

__all__ = [
    "CropToScan",
    "CropToScand",
    "DotContourToMask",
    "DotContourToMaskd",
    "LoadScand",
    "PaintOutDots",
    "PaintOutDotsd",
    "PaintOutMarks",
    "PaintOutMarksd",
    "RandEdgeBlend",
    "RandEdgeBlendd",
    "RestoreGridd",
    "ToGrey",
    "ToGreyd",
    "ToScened",
    "reference_mask",
]
