"""The features' names, in PyRadiomics's order."""

from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sonocad.radiomics.settings import Settings

_NAMES = {
    "firstorder": """10Percentile 90Percentile Energy Entropy InterquartileRange Kurtosis Maximum MeanAbsoluteDeviation
        Mean Median Minimum Range RobustMeanAbsoluteDeviation RootMeanSquared Skewness TotalEnergy Uniformity
        Variance""",
    "shape2D": """Elongation MajorAxisLength MaximumDiameter MeshSurface MinorAxisLength Perimeter
        PerimeterSurfaceRatio PixelSurface Sphericity""",
    "glcm": """Autocorrelation ClusterProminence ClusterShade ClusterTendency Contrast Correlation DifferenceAverage
        DifferenceEntropy DifferenceVariance Id Idm Idmn Idn Imc1 Imc2 InverseVariance JointAverage JointEnergy
        JointEntropy MCC MaximumProbability SumAverage SumEntropy SumSquares""",
    "glrlm": """GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance HighGrayLevelRunEmphasis
        LongRunEmphasis LongRunHighGrayLevelEmphasis LongRunLowGrayLevelEmphasis LowGrayLevelRunEmphasis RunEntropy
        RunLengthNonUniformity RunLengthNonUniformityNormalized RunPercentage RunVariance ShortRunEmphasis
        ShortRunHighGrayLevelEmphasis ShortRunLowGrayLevelEmphasis""",
    "glszm": """GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance HighGrayLevelZoneEmphasis
        LargeAreaEmphasis LargeAreaHighGrayLevelEmphasis LargeAreaLowGrayLevelEmphasis LowGrayLevelZoneEmphasis
        SizeZoneNonUniformity SizeZoneNonUniformityNormalized SmallAreaEmphasis SmallAreaHighGrayLevelEmphasis
        SmallAreaLowGrayLevelEmphasis ZoneEntropy ZonePercentage ZoneVariance""",
    "gldm": """DependenceEntropy DependenceNonUniformity DependenceNonUniformityNormalized DependenceVariance
        GrayLevelNonUniformity GrayLevelVariance HighGrayLevelEmphasis LargeDependenceEmphasis
        LargeDependenceHighGrayLevelEmphasis LargeDependenceLowGrayLevelEmphasis LowGrayLevelEmphasis
        SmallDependenceEmphasis SmallDependenceHighGrayLevelEmphasis SmallDependenceLowGrayLevelEmphasis""",
    "ngtdm": "Busyness Coarseness Complexity Contrast Strength",
    "shape": """Elongation Flatness LeastAxisLength MajorAxisLength Maximum2DDiameterColumn Maximum2DDiameterRow
        Maximum2DDiameterSlice Maximum3DDiameter MeshVolume MinorAxisLength Sphericity SurfaceArea SurfaceVolumeRatio
        VoxelVolume""",
}
FEATURES = {name: tuple(features.split()) for name, features in _NAMES.items()}
"""The features of each class. `shape` is that of volumes."""


def feature_names(settings: "Settings", *, dimensions: int = 2) -> list[str]:
    """The keys of what `extract` gives for an image, or for a volume: `original_glcm_Contrast` and so on."""
    return list(columns(settings, dimensions))


@lru_cache(maxsize=32)
def columns(settings: "Settings", dimensions: int) -> dict[str, tuple[str, str, str]]:
    """Each name with its image, class and feature. Shape comes first, and does not depend on the filters."""
    chosen = chosen_features(settings, dimensions)
    groups = [("original", name) for name in chosen if name.startswith("shape")]
    groups += product(image_names(settings, dimensions), (name for name in chosen if not name.startswith("shape")))
    parts = [(image, name, feature) for image, name in groups for feature in chosen[name]]
    return {"_".join(part): part for part in parts}


def chosen_features(settings: "Settings", dimensions: int) -> dict[str, list[str]]:
    """The features asked for, by class. For a volume, `shape2D` stands for `shape`."""
    chosen = {}
    for name in settings.classes:
        if name == "shape" and dimensions == 2:
            continue
        name = "shape" if name == "shape2D" and dimensions == 3 else name
        only = [feature.removeprefix(f"{name}_") for feature in settings.features if feature.startswith(f"{name}_")]
        chosen[name] = only or list(FEATURES[name])
    return chosen


def image_names(settings: "Settings", dimensions: int) -> list[str]:
    low, *others = ("wavelet-" + "".join(band) for band in product("LH", repeat=dimensions))
    filtered = {"log": [log_name(sigma) for sigma in settings.sigmas], "wavelet": [*others, low]}
    return ["original"] * settings.original + [name for kind in settings.filters for name in filtered[kind]]


def log_name(sigma: float) -> str:
    return f"log-sigma-{sigma}-mm-3D".replace(".", "-")  # PyRadiomics says 3D of flat images too
