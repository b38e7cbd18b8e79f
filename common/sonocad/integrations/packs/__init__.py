"""Packs: trained models as bundles that stock MONAI runs."""

from sonocad.integrations.packs.about import About
from sonocad.integrations.packs.packing import pack

__all__ = ["About", "pack"]
