"""PyRadiomics as its users call it, without any of our code in between."""

import logging
import warnings

import numpy as np
import pytest
import SimpleITK as sitk

from tests.support import unavailable

CLASSES = ("firstorder", "shape2D", "glcm", "glrlm", "glszm", "gldm", "ngtdm")
FILTERED = {"Original": {}, "LoG": {"sigma": [1.0, 2.0, 3.0]}, "Wavelet": {}}


def require_pyradiomics():
    try:
        from radiomics import featureextractor
    except ImportError:
        unavailable("PyRadiomics is not installed: it builds only under Python 3.11, with a C compiler")
    logging.getLogger("radiomics").setLevel(logging.CRITICAL)
    return featureextractor


def itk_image(array, spacing=None):
    image = sitk.GetImageFromArray(array.astype(np.uint8) if array.dtype == bool else array)
    image.SetSpacing(spacing[::-1] if spacing else (1,) * array.ndim)
    return image


def pyradiomics(image, mask, spacing=None, *, parameters=None, images=None, classes=CLASSES, **setting):
    """`image` and `mask` are arrays or paths."""
    featureextractor = require_pyradiomics()
    if parameters:
        extractor = featureextractor.RadiomicsFeatureExtractor(str(parameters))
    else:
        extractor = featureextractor.RadiomicsFeatureExtractor(**{"binWidth": 25.0} | setting)
        extractor.enabledImagetypes = images or {"Original": {}}
        extractor.enabledFeatures = dict.fromkeys(classes)
    extractor.addProvenance(False)
    inputs = [itk_image(item, spacing) if isinstance(item, np.ndarray) else str(item) for item in (image, mask)]
    with warnings.catch_warnings(action="ignore"):
        return {name: float(value) for name, value in extractor.execute(*inputs).items()}


def assert_same(found, expected):
    """To a relative 1e-6. A true 0 comes out as rounding noise, or for Imc2 and MCC as its square root."""
    assert list(found) == list(expected)
    wrong = {
        name: (found[name], value)
        for name, value in expected.items()
        if found[name] != pytest.approx(value, rel=1e-6, abs=1e-7 if name.endswith(("Imc2", "MCC")) else 1e-12)
    }
    assert not wrong, wrong
