"""PyRadiomics's parameter files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from sonocad.errors import Refusal
from sonocad.radiomics.names import FEATURES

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
}
_FIXED = {
    "minimumROIDimensions": 2,
    "minimumROISize": None,
    "geometryTolerance": None,
    "correctMask": False,
    "label_channel": 0,
    "distances": [1],
    "resegmentRange": None,
    "resegmentMode": "absolute",
    "resegmentShape": False,
    "start_level": 0,
    "level": 1,
    "symmetricalGLCM": True,
    "weightingNorm": None,
    "gldm_a": 0,
    "gradientUseSpacing": True,
    "lbp2DRadius": 1,
    "lbp2DSamples": 8,
    "lbp2DMethod": "uniform",
    "lbp3DLevels": 2,
    "lbp3DIcosphereRadius": 1,
    "lbp3DIcosphereSubdivision": 1,
    "kernelRadius": 1,
    "maskedKernel": True,
    "initValue": 0,
    "voxelBatch": -1,
}
"""The settings that we lack, with the defaults at which they change nothing."""

_SECTIONS = ("setting", "imageType", "featureClass", "voxelSetting")
_FILTERS = {"LoG": "log", "Wavelet": "wavelet"}
_OWN_SETTING = {"Original": None, "LoG": "sigma", "Wavelet": "wavelet"}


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

    for own in images.values():
        setting = setting | own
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
        "filters": [_FILTERS[name] for name in images if name in _FILTERS],
    }


def _mapping(value: Any, name: str, path: Path) -> dict[Any, Any]:
    if value is not None and not isinstance(value, dict):
        raise Refusal(f"{path}: {name} should hold lines of the form `name: value`, not {str(value)[:60]!r}.")
    return value or {}


def _lacking(setting: dict[str, Any]) -> Iterator[str]:
    for name, value in setting.items():
        if name in OUR_NAMES or name == "additionalInfo":  # which only adds diagnostic columns
            continue
        if name not in _FIXED:
            yield f"{name} is not a setting of PyRadiomics. Correct its spelling, or remove it."
        elif value != _FIXED[name]:
            yield f"sonocad lacks the setting {name}, which is {value!r} here. Remove it."


def _image_problems(images: dict[str, dict[str, Any]], setting: dict[str, Any]) -> Iterator[str]:
    for name, own in images.items():
        if name not in _OWN_SETTING:
            yield f"sonocad lacks the image type {name}. Keep to {', '.join(_OWN_SETTING)}."
            continue
        yield from _lacking(own)
        for key, value in own.items():
            if key in OUR_NAMES and key != _OWN_SETTING[name] and value != setting.get(key):
                yield f"sonocad lacks a {key} for the image type {name} alone. Move it under `setting`."


def _class_problems(classes: dict[str, Any]) -> Iterator[str]:
    for name, features in classes.items():
        if name not in FEATURES:
            yield f"{name} is not a feature class. The classes are {', '.join(FEATURES)}."
        elif not isinstance(features, list | None):
            yield f"The class {name} holds {features!r}. Give a list of features, or nothing for all."
        else:
            unknown = [str(feature) for feature in features or () if feature not in FEATURES[name]]
            if unknown:
                yield f"sonocad lacks the {name} feature {', '.join(unknown)}. Remove it."
