"""PyRadiomics itself, as an engine. It also takes volumes."""

import logging
import warnings
from typing import Any

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.columns import chosen_features
from sonocad.radiomics.itk import to_itk
from sonocad.radiomics.levels import bin_edges
from sonocad.radiomics.parameter_file import OUR_NAMES
from sonocad.radiomics.settings import Settings


def pyradiomics_features(
    image: np.ndarray, mask: np.ndarray, spacing: tuple[float, ...], settings: Settings
) -> dict[str, float]:
    if mask.all():
        raise ImageError("PyRadiomics cannot take a mask that covers the whole image. Use the sonocad engine.")
    # It has no limit on grey levels, and would run out of memory.
    values = image[mask].astype(float)
    if settings.normalize:
        values = (values - image.mean()) / (image.std() or np.nan) * settings.normalize_scale
    bin_edges(values.min(), values.max(), settings)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = extractor(settings, image.ndim).execute(
                to_itk(image, spacing), to_itk(mask.astype(np.uint8), spacing)
            )
    except (ValueError, RuntimeError, IndexError, MemoryError) as error:
        reason = " ".join(str(error).split())
        raise ImageError(f"PyRadiomics failed on this region ({reason}). Check the mask and the settings.") from error
    return {name: float(np.real(value)) for name, value in found.items()}


def extractor(settings: Settings, dimensions: int) -> Any:
    """PyRadiomics's extractor with the same settings."""
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    logging.getLogger("radiomics").setLevel(logging.CRITICAL)  # it warns about its own defaults on every image
    target = settings.target_spacing(dimensions)
    options = {theirs: getattr(settings, ours) for theirs, ours in OUR_NAMES.items()}
    options |= {"resampledPixelSpacing": target and target[::-1], "label": 1, "additionalInfo": False}
    options["force2D"] = settings.force_2d and dimensions == 3  # a 2D image would be left with one axis
    made = RadiomicsFeatureExtractor(**options)
    kinds = ["Original"] if settings.original else []
    kinds += [{"log": "LoG", "wavelet": "Wavelet"}[name] for name in settings.filters]
    made.enabledImagetypes = {kind: {} for kind in kinds}
    made.enabledFeatures = chosen_features(settings, dimensions)
    return made
