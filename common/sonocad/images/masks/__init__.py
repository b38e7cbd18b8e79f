"""Masks: a reader for each format, one rule for their values, and one for their place on the image."""

from sonocad.images.masks.load import MASK_SUFFIXES, covers_volume, drawn_frame, load_mask
from sonocad.images.masks.write import write_mask, write_volume_mask

__all__ = ["MASK_SUFFIXES", "covers_volume", "drawn_frame", "load_mask", "write_mask", "write_volume_mask"]
