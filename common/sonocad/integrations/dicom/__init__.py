"""Predictions as DICOM: a segmentation and a structured report that refer to the images they were made from."""

from sonocad.integrations.dicom.export import export_dicom, missing_extra
from sonocad.integrations.dicom.maker import Maker

__all__ = ["Maker", "export_dicom", "missing_extra"]
