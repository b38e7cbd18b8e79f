"""What comes before the filters: normalising, resampling and cropping."""

import numpy as np

from sonocad.errors import ImageError
from sonocad.images.header import MAX_FRAME_PIXELS
from sonocad.radiomics.itk import run_filter, to_itk
from sonocad.radiomics.region import checked_box, widen
from sonocad.radiomics.settings import Settings

Grid = tuple[np.ndarray, np.ndarray, tuple[float, ...]]
"""An image, its mask and their spacing."""


def prepare(image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings) -> Grid:
    if settings.normalize:
        image = _normalize(image, settings)
    target = settings.target_spacing(image.ndim)
    if target:
        target = tuple(new or old for new, old in zip(target, spacing, strict=True))
        if not np.allclose(spacing, target):
            return _resample(image, mask, spacing, target, settings)
    if target or settings.pre_crop:
        box = widen(checked_box(mask), [settings.pad_distance] * 2)
        return image[box], mask[box], spacing
    return image, mask, spacing


def _normalize(image: np.ndarray, settings: Settings) -> np.ndarray:
    if image.min() == image.max():
        raise ImageError("The image is flat, so it cannot be normalised. Leave it out, or do not normalise.")
    scores = run_filter("Normalize", to_itk(image, (1, 1)))
    if settings.remove_outliers:
        scores = scores.clip(-settings.remove_outliers, settings.remove_outliers)
    return scores * settings.normalize_scale


def _resample(
    image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], target: tuple[float, ...], settings: Settings
) -> Grid:
    """Resample the surroundings of the region, on a grid that shares the image's corner.

    As in PyRadiomics, the result has the image's own type, so an image of integers loses its fractions.
    """
    import SimpleITK as sitk

    old, new = np.array(spacing), np.array(target)
    zoom = old / new
    start, stop = np.array([(side.start, side.stop) for side in checked_box(mask)]).T - 0.5
    first = np.floor(start * zoom - settings.pad_distance).clip(0)
    last = np.minimum(np.ceil(stop * zoom + settings.pad_distance), np.ceil(image.shape * zoom) - 1)
    size = last - first + 1
    if size.prod() > MAX_FRAME_PIXELS:
        raise ImageError(
            f"Resampling would give the region {size.prod():,.0f} pixels, past the limit of {MAX_FRAME_PIXELS:,}. "
            "Give a coarser spacing, or the image's own in `spacing_mm`."
        )
    origin = (0.5 * (new - old) / old + first / zoom) * old
    grid = {
        "Size": size[::-1].astype(int).tolist(),
        "OutputOrigin": origin[::-1].tolist(),
        "OutputSpacing": target[::-1],
    }
    image = run_filter("Resample", to_itk(image, spacing), Interpolator=getattr(sitk, settings.interpolator), **grid)
    mask = run_filter("Resample", to_itk(mask.astype(np.uint8), spacing), Interpolator=sitk.sitkNearestNeighbor, **grid)
    try:
        checked_box(mask)
    except ImageError:
        raise ImageError("Resampling leaves less than 2 x 2 pixels of the region. Give a finer spacing.") from None
    return image, mask > 0, target
