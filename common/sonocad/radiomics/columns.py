"""The full names of the features that some settings give."""

from functools import lru_cache
from itertools import product

from sonocad.radiomics.names import FEATURES
from sonocad.radiomics.settings import Settings


def feature_names(settings: Settings, *, dimensions: int = 2) -> list[str]:
    """The keys of what `extract` gives for an image, or for a volume: `original_glcm_Contrast` and so on."""
    return list(columns(settings, dimensions))


@lru_cache(maxsize=32)
def columns(settings: Settings, dimensions: int) -> dict[str, tuple[str, str, str]]:
    """Each name with its image, class and feature. Shape comes first, and does not depend on the filters."""
    chosen = chosen_features(settings, dimensions)
    groups = [("original", name) for name in chosen if name.startswith("shape")]
    groups += product(image_names(settings, dimensions), (name for name in chosen if not name.startswith("shape")))
    return {f"{image}_{name}_{feature}": (image, name, feature) for image, name in groups for feature in chosen[name]}


def chosen_features(settings: Settings, dimensions: int) -> dict[str, list[str]]:
    """The features asked for, by class. For a volume, `shape2D` stands for `shape` unless it is of one slice."""
    chosen = {}
    of_one_slice = settings.force_2d and settings.classes != Settings.classes
    for name in settings.classes:
        if name == "shape" and dimensions == 2:
            continue
        name = "shape" if name == "shape2D" and dimensions == 3 and not of_one_slice else name
        only = [feature.removeprefix(f"{name}_") for feature in settings.features if feature.startswith(f"{name}_")]
        chosen[name] = only or list(FEATURES[name])
    return chosen


def image_names(settings: Settings, dimensions: int) -> list[str]:
    names: list[str] = []
    for kind, own in settings.image_types().items():
        if kind == "log":
            names += map(log_name, own.sigmas)
        elif kind == "wavelet":
            axes = dimensions if own.flat_axis(dimensions) is None else 2
            low, *others = ("wavelet-" + "".join(band) for band in product("LH", repeat=axes))
            names += [*others, low]
        else:
            names.append(kind)
    return names


def log_name(sigma: float) -> str:
    return f"log-sigma-{sigma}-mm-3D".replace(".", "-")  # PyRadiomics says 3D of flat images too
