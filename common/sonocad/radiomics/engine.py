"""From an image and a mask to named features."""

import math
from collections.abc import Sequence

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.columns import columns
from sonocad.radiomics.filters import filtered_images
from sonocad.radiomics.first_order import first_order
from sonocad.radiomics.glcm import glcm
from sonocad.radiomics.levels import discretise
from sonocad.radiomics.ngtdm import ngtdm
from sonocad.radiomics.prepare import prepare
from sonocad.radiomics.region import Region, checked_box
from sonocad.radiomics.settings import Settings
from sonocad.radiomics.shape import shape
from sonocad.radiomics.size_matrices import gldm, glrlm, glszm

_DEFAULTS = Settings()
_TEXTURES = {"glcm": glcm, "glrlm": glrlm, "glszm": glszm, "gldm": gldm, "ngtdm": ngtdm}


def extract(
    image: np.ndarray, mask: np.ndarray, settings: Settings = _DEFAULTS, *, spacing: Sequence[float] | None = None
) -> dict[str, float]:
    """The features of one region, in the order of `feature_names(settings)`. All are finite.

    The kernels release Python's lock, so threads can take one image each.

    Args:
        image: (row, column), or (slice, row, column) for the pyradiomics engine. Its type counts as it does in
            PyRadiomics: float32 is filtered and binned in float32, and resampled integers stay integers.
        mask: Of the same shape. The region is where it is not 0.
        spacing: Millimetres along each axis of the array; by default 1.

    Raises:
        ImageError: if the region has no defined values, or would have too many grey levels.

    Example:
        >>> extract(np.arange(16).reshape(4, 4), np.ones((4, 4), bool))["original_firstorder_Mean"]
        7.5
    """
    image, mask = _native(np.asarray(image)), np.asarray(mask, bool)
    steps = (1.0,) * image.ndim if spacing is None else tuple(map(float, spacing))
    _check(image, mask, steps, settings)
    names = columns(settings, image.ndim)
    if settings.engine == "pyradiomics":
        from sonocad.radiomics.reference import pyradiomics_features

        checked_box(mask)
        found = pyradiomics_features(image, mask, steps, settings)
        features = {name: found.get(name, math.nan) for name in names}
    else:
        groups = _groups(*prepare(image, mask, steps, settings), settings)
        features = {name: float(groups[source, group][feature]) for name, (source, group, feature) in names.items()}
    undefined = [name for name, value in features.items() if not math.isfinite(value)]
    if undefined:
        more = f" and {len(undefined) - 1} more features" if len(undefined) > 1 else ""
        raise ImageError(
            f"The region is too small or scattered to have a value for {undefined[0]}{more}. "
            "Outline a larger region, or leave out that class."
        )
    return features


def _native(image: np.ndarray) -> np.ndarray:
    """The image in a type and byte order that ITK and Numba take."""
    takes = image.dtype.kind in "iu" or image.dtype.char in "fd"
    return np.asarray(image, image.dtype.newbyteorder("=") if takes else float)


def _check(image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings) -> None:
    if image.ndim != 2 and (image.ndim != 3 or settings.engine != "pyradiomics"):
        raise ImageError(
            f"The image has shape {image.shape}. Give one grey (row, column) image, "
            "or use the pyradiomics engine for a volume."
        )
    if mask.shape != image.shape:
        raise ImageError(f"The mask has shape {mask.shape} but its image {image.shape}. Give it at the image's size.")
    if len(spacing) != image.ndim or not all(0 < step < math.inf for step in spacing):
        raise ImageError(f"The spacing is {spacing}. Give {image.ndim} numbers above 0, in the order of the axes.")


def _groups(
    image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings
) -> dict[tuple[str, str], dict[str, float]]:
    """The features of each class on each image."""
    region = Region(mask)
    groups = {("original", "shape2D"): shape(region, spacing)} if "shape2D" in settings.classes else {}
    if all(name.startswith("shape") for name in settings.classes):
        return groups
    for source, pixels in filtered_images(image, region, spacing, settings):
        values = pixels[region.mask]
        values = values if values.dtype.kind == "f" else values.astype(float)
        levels = discretise(values, region, settings)
        for name in settings.classes:
            if name == "firstorder":
                area, shift = math.prod(spacing), settings.voxel_array_shift
                groups[source, name] = first_order(values, levels, pixel_area=area, shift=shift)
            elif name in _TEXTURES:
                groups[source, name] = _TEXTURES[name](levels, region)
    return groups
