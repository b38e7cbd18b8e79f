"""Passing a model on: as a pack that stock MONAI runs, or as ONNX networks."""

from sonocad.sharing.about import About
from sonocad.sharing.onnx_export import export_onnx
from sonocad.sharing.packing import pack

__all__ = ["About", "export_onnx", "pack"]
