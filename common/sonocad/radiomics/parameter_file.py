"""PyRadiomics's parameter files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from sonocad.errors import Refusal
from sonocad.radiomics.names import FEATURES, IMAGE_TYPES, ON_REQUEST

OUR_NAMES = {
    "binWidth": "bin_width",
    "binCount": "bin_count",
    "normalize": "normalize",
    "normalizeScale": "normalize_scale",
    "removeOutliers": "remove_outliers",
    "resampledPixelSpacing": "resample",
    "interpolator": "interpolator",
    "padDistance": "pad_distance",
    "preCrop": "pre_crop",
    "voxelArrayShift": "voxel_array_shift",
    "sigma": "sigmas",
    "wavelet": "wavelet",
    "force2D": "force_2d",
    "force2Ddimension": "force_2d_dimension",
    "label": "mask_value",
    "minimumROIDimensions": "minimum_roi_dimensions",
    "minimumROISize": "minimum_roi_size",
    "distances": "distances",
    "weightingNorm": "weighting_norm",
    "resegmentRange": "resegment_range",
    "resegmentMode": "resegment_mode",
    "resegmentShape": "resegment_shape",
    "gradientUseSpacing": "gradient_use_spacing",
}
FOR_ONE_IMAGE_TYPE = (
    "bin_width",
    "bin_count",
    "voxel_array_shift",
    "distances",
    "weighting_norm",
    "force_2d",
    "force_2d_dimension",
)
"""Under an image type, PyRadiomics heeds these and the filter's own setting. The others have acted before then."""

_FIXED = {
    "label_channel": 0,
    "start_level": 0,
    "level": 1,
    "symmetricalGLCM": True,
    "gldm_a": 0,
    "kernelRadius": 1,
    "maskedKernel": True,
    "initValue": 0,
    "voxelBatch": -1,
}
"""The settings that we lack, with the defaults at which they change nothing."""

_WITHOUT_EFFECT = (
    "additionalInfo",  # only adds diagnostic columns
    "correctMask",  # masks are always placed on their scan by their position
    *("lbp2DRadius", "lbp2DSamples", "lbp2DMethod"),  # of image types that are refused
    *("lbp3DLevels", "lbp3DIcosphereRadius", "lbp3DIcosphereSubdivision"),
)
_MAX_TOLERANCE = 0.1
"""In pixels. Far below half a pixel, a mask that is placed by its position keeps the pixels that it has in its file."""

_SECTIONS = ("setting", "imageType", "featureClass", "voxelSetting")
_OWN_SETTING = {"LoG": "sigma", "Wavelet": "wavelet", "Gradient": "gradientUseSpacing"}
_NO_SUBSTITUTE = "Only PyRadiomics itself gives those values."


def read_parameter_file(path: Path) -> dict[str, Any]:
    """The arguments of `Settings` that a file stands for. Whatever in it we cannot honour is refused by name."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise Refusal(f"{path} cannot be read ({reason}). Give a PyRadiomics parameter file.") from error
    content = _mapping(content, "the file", path)
    setting, images, classes, voxel = (_mapping(content.get(name), name, path) for name in _SECTIONS)
    images = {name: _mapping(own, name, path) for name, own in images.items()} or {"Original": {}}
    problems = [
        *(
            f"{name} is not a section. The sections are {', '.join(_SECTIONS)}."
            for name in content
            if name not in _SECTIONS
        ),
        *_lacking(setting | voxel),
        *_image_problems(images, setting),
        *_class_problems(classes),
    ]
    if problems:
        raise Refusal(f"{path}: {problem}" for problem in problems)

    for name, key in _OWN_SETTING.items():
        if key in images.get(name, ()):
            setting = setting | {key: images[name][key]}
    values = {ours: setting[theirs] for theirs, ours in OUR_NAMES.items() if setting.get(theirs) is not None}
    if setting.get("interpolator", "") is None:  # PyRadiomics's way to turn resampling off
        values.pop("resample", None)
    if isinstance(values.get("resample"), list):
        values["resample"] = values["resample"][::-1]  # from (x, y, z)
    if "LoG" in images:
        values.setdefault("sigmas", ())
    if classes:
        values["classes"] = list(classes)
        values["features"] = [f"{name}_{feature}" for name, features in classes.items() for feature in features or ()]
    return values | {
        "original": "Original" in images,
        "filters": [name for name in images if name != "Original"],
        "image_settings": {
            name.lower(): {OUR_NAMES[key]: own[key] for key in own if OUR_NAMES.get(key) in FOR_ONE_IMAGE_TYPE}
            for name, own in images.items()
        },
    }


def _mapping(value: Any, name: str, path: Path) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise Refusal(f"{path}: {name} should hold lines of the form `name: value`, not {str(value)[:60]!r}.")
    return value or {}


def _lacking(setting: dict[str, Any]) -> Iterator[str]:
    for name, value in setting.items():
        if name in OUR_NAMES or name in _WITHOUT_EFFECT:
            continue
        if name == "geometryTolerance":
            if not _is_small(value):
                yield (
                    f"geometryTolerance is {value!r}, so PyRadiomics would ignore where a mask lies, and sonocad does "
                    "not. Give each mask its scan's origin, spacing and direction, and then remove the setting."
                )
        elif name not in _FIXED:
            yield f"{name} is not a setting of PyRadiomics. Correct its spelling."
        elif value != _FIXED[name]:
            yield f"sonocad lacks the setting {name}, which is {value!r} here. {_NO_SUBSTITUTE}"


def _is_small(tolerance: Any) -> bool:
    try:
        return float(tolerance or 0) <= _MAX_TOLERANCE  # PyYAML reads 1e-3 as text
    except (TypeError, ValueError):
        return False


def _image_problems(images: dict[str, dict[str, Any]], setting: dict[str, Any]) -> Iterator[str]:
    for name, own in images.items():
        if name not in IMAGE_TYPES.values():
            yield f"sonocad lacks the image type {name}. It has {', '.join(IMAGE_TYPES.values())}."
            continue
        yield from _lacking(own)
        if "label" in own and own["label"] != setting.get("label", 1):
            yield f"sonocad lacks a label for the image type {name} alone. Measure it with a file of its own."


def _class_problems(classes: dict[str, Any]) -> Iterator[str]:
    for name, features in classes.items():
        if name not in FEATURES:
            yield f"{name} is not a feature class. The classes are {', '.join(FEATURES)}."
        elif not isinstance(features, list | None):
            yield f"The class {name} holds {features!r}. Give a list of features, or nothing for all."
        else:
            unknown = [str(feature) for feature in features or () if feature not in ON_REQUEST[name]]
            if unknown:
                yield f"PyRadiomics has no value for the {name} feature {', '.join(unknown)}. Correct or remove it."
