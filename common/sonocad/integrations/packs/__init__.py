"""Passing a model on: as a pack that stock MONAI runs, or as ONNX networks."""

from sonocad.integrations.packs.about import About
from sonocad.integrations.packs.packing import pack

__all__ = ["About", "pack"]
