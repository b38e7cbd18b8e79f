"""From an image and a mask to named features."""

import math
from collections.abc import Sequence

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.columns import chosen_features, columns
from sonocad.radiomics.filters import filtered_images
from sonocad.radiomics.first_order import first_order
from sonocad.radiomics.glcm import glcm
from sonocad.radiomics.itk import Placement
from sonocad.radiomics.levels import discretise
from sonocad.radiomics.ngtdm import ngtdm
from sonocad.radiomics.prepare import check_region, prepare, resegment
from sonocad.radiomics.region import Region, bounding_box
from sonocad.radiomics.settings import Settings
from sonocad.radiomics.shape import shape_2d, shape_3d
from sonocad.radiomics.size_matrices import gldm, glrlm, glszm

_DEFAULTS = Settings()
_TEXTURES = {"glszm": glszm, "gldm": gldm, "ngtdm": ngtdm}


def extract(
    image: np.ndarray,
    mask: np.ndarray,
    settings: Settings = _DEFAULTS,
    *,
    spacing: Sequence[float] | None = None,
    placement: Placement | None = None,
) -> dict[str, float]:
    """The features of one region, in the order of `feature_names(settings, dimensions=image.ndim)`. All are finite.

    The kernels release Python's lock, so threads can take one image each.

    Args:
        image: (row, column), or (slice, row, column). Its type counts as it does in PyRadiomics: float32 is
            filtered and binned in float32, and resampled integers stay integers.
        mask: Of the same shape. The region is where it is not 0.
        spacing: Millimetres along each axis of the array; by default 1.
        placement: The origin and direction of the image's file, to resample with exactly PyRadiomics's rounding.

    Raises:
        ImageError: if the region has no defined values, or would have too many grey levels.

    Example:
        >>> extract(np.arange(16).reshape(4, 4), np.ones((4, 4), bool))["original_firstorder_Mean"]
        7.5
    """
    image, mask = _native(np.asarray(image)), np.asarray(mask, bool)
    steps = (1.0,) * image.ndim if spacing is None else tuple(map(float, spacing))
    _check(image, mask, steps)
    names = columns(settings, image.ndim)
    if settings.engine == "pyradiomics":
        from sonocad.radiomics.reference import pyradiomics_features

        check_region(mask, settings)
        found = pyradiomics_features(image, mask, steps, placement, settings)
        features = {name: found.get(name, math.nan) for name in names}
    else:
        groups = _groups(*prepare(image, mask, steps, placement, settings), settings)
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


def _check(image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...]) -> None:
    if image.ndim not in (2, 3):
        raise ImageError(f"The image has shape {image.shape}. Give a grey (row, column) or (slice, row, column) one.")
    if mask.shape != image.shape:
        raise ImageError(f"The mask has shape {mask.shape} but its image {image.shape}. Give it at the image's size.")
    if len(spacing) != image.ndim or not all(0 < step < math.inf for step in spacing):
        raise ImageError(f"The spacing is {spacing}. Give {image.ndim} numbers above 0, in the order of the axes.")


def _groups(
    image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings
) -> dict[tuple[str, str], dict[str, float]]:
    """The features of each class on each image."""
    chosen = chosen_features(settings, image.ndim)
    kept = resegment(image, mask, settings) if settings.resegment_range else mask
    # PyRadiomics crops the whole mask to the box of the resegmented one, even where it is to keep its shape.
    outlined = (kept if settings.resegment_shape else mask)[bounding_box(kept)]
    groups = {("original", name): _shape(name, outlined, spacing, settings) for name in chosen if "shape" in name}
    if len(groups) == len(chosen):
        return groups
    regions: dict[tuple[Sequence[int], int | None], Region] = {}
    for kind, own in settings.image_types().items():
        neighbourhood = own.distances, own.flat_axis(image.ndim)
        if neighbourhood not in regions:
            regions[neighbourhood] = Region(kept, spacing, *neighbourhood)
        region = regions[neighbourhood]
        for source, pixels in filtered_images(image, region, kind, own):
            groups |= {(source, name): found for name, found in _intensity(pixels, region, chosen, own).items()}
    return groups


def _shape(name: str, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings) -> dict[str, float]:
    if name == "shape":
        return shape_3d(mask, spacing)
    if mask.ndim == 2:
        return shape_2d(mask, spacing)
    axis = settings.force_2d_dimension
    if mask.shape[axis] > 1:
        raise ImageError(
            f"The class shape2D describes one slice, but the region lies in {mask.shape[axis]}. "
            "Outline one slice, or ask for the class shape."
        )
    return shape_2d(mask.squeeze(axis), spacing[:axis] + spacing[axis + 1 :])


def _intensity(
    pixels: np.ndarray, region: Region, chosen: dict[str, list[str]], settings: Settings
) -> dict[str, dict[str, float]]:
    """The first-order and texture features of one image, by class."""
    values = pixels[region.mask]
    values = values if values.dtype.kind == "f" else values.astype(float)
    levels = discretise(values, region, settings)
    found = {name: texture(levels, region) for name, texture in _TEXTURES.items() if name in chosen}
    if "firstorder" in chosen:
        area, shift = math.prod(region.spacing), settings.voxel_array_shift
        found["firstorder"] = first_order(values, levels, pixel_area=area, shift=shift)
    if "glcm" in chosen:
        found["glcm"] = glcm(levels, region, settings.weighting_norm, with_mcc="MCC" in chosen["glcm"])
    if "glrlm" in chosen:
        found["glrlm"] = glrlm(levels, region, settings.weighting_norm)
    return found
