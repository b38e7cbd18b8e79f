"""Shape and texture of an outlined lesion, for the classifier."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sonocad.contour.shapes import dice, fit_ellipse, rim, signed_distance
from sonocad.errors import ImageError
from sonocad.radiomics import Settings, extract, feature_names

RING = 0.5
"""The width of the surroundings, as a share of the lesion's radius."""
LEAST_RADIUS = 6.0
"""In pixels. A smaller lesion gets the ring and the filters of one this large."""

_RADIOMICS = Settings(
    bin_count=32,
    classes=("firstorder", "shape2D", "glcm", "glrlm", "glszm"),
    features=[
        f"{kind}_{name}"
        for kind, names in {
            "firstorder": "10Percentile 90Percentile Median InterquartileRange Entropy Skewness",
            "shape2D": "Elongation Sphericity",
            "glcm": "Correlation DifferenceEntropy Idm Imc1 JointEntropy",
            "glrlm": "RunPercentage RunEntropy",
            "glszm": "ZonePercentage SmallAreaEmphasis",
        }.items()
        for name in names.split()
    ],
)
_OWN = (
    "log_area",
    "ellipticity",
    "ring_10_percentile",
    "ring_90_percentile",
    "ring_contrast",
    "ring_rank",
    "core_median",
    "core_spread",
    "core_against_shell",
    "edge_rise",
    "edge_weakest",
    "edge_strongest",
    "edge_alignment",
    "edge_against_core",
    "fine_roughness",
    "coarse_roughness",
    "roughness_against_ring",
)
FEATURES = (*feature_names(_RADIOMICS), *(f"lesion_{name}" for name in _OWN))


def lesion_features(image: np.ndarray, mask: np.ndarray, *, spacing: Sequence[float] | None = None) -> dict[str, float]:
    """Finite values for `FEATURES`, in that order, from a (row, column) image and the lesion's mask.

    Only the lesion and a ring around it are read, and their intensities set the unit. So nothing depends on the
    scanner's gain or offset, on where the lesion lies, or on the crop, once that reaches a lesion's radius past it.
    `spacing` (row, column) counts in the area, the elongation and the sphericity; textures are in pixels.
    """
    image, mask = np.asarray(image), np.asarray(mask) > 0
    if image.ndim != 2 or image.shape != mask.shape:
        raise ImageError(f"The image has shape {image.shape} and its mask {mask.shape}. Give one slice of each.")
    if not mask.any():
        raise ImageError("The mask is empty, so there is no lesion to describe. Outline one first.")
    radius = max(float(np.sqrt(mask.sum() / np.pi)), LEAST_RADIUS)
    image, mask = _cut(image, mask, int(0.9 * radius))
    if not np.isfinite(image).all():
        raise ImageError("The image has NaN or infinite values around the lesion. Replace them first.")
    depth = signed_distance(mask) / radius
    ring = ~mask & (depth < RING)
    low, high = np.percentile(image[mask | ring], [2, 98])
    # Rounding keeps a pixel on a bin's edge in the same bin at any gain.
    image = ((image - np.median(image[ring])) / (high - low or np.ptp(image) or 1)).round(6)
    textured = mask if ndimage.binary_erosion(mask).any() else ndimage.binary_dilation(mask, np.ones((3, 3)))
    clipped = np.clip(image, *np.percentile(image[textured], [1, 99]))  # one vessel would squeeze the bins
    radiomics = extract(clipped, textured, _RADIOMICS, spacing=spacing)
    area = mask.sum() * (1 if spacing is None else np.prod(spacing))
    values = [np.log(area), dice(mask, fit_ellipse(mask)), *_zones(image, depth, ring), *_edges(image, depth, radius)]
    return dict(zip(FEATURES, map(float, [*radiomics.values(), *values]), strict=True))


def _cut(image: np.ndarray, mask: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The lesion's box with a margin, which repeats the image's border where it reaches past that."""
    points = np.argwhere(mask)
    axes = [np.arange(low - margin, high + margin + 1) for low, high in zip(points.min(0), points.max(0), strict=True)]
    rows, columns = (axis.clip(0, size - 1) for axis, size in zip(axes, mask.shape, strict=True))
    return image[np.ix_(rows, columns)].astype(float), np.pad(mask[ndimage.find_objects(mask.view("u1"))[0]], margin)


def _core(depth: np.ndarray) -> np.ndarray:
    return depth <= 0.3 * depth.min()


def _zones(image: np.ndarray, depth: np.ndarray, ring: np.ndarray) -> list[float]:
    """Intensities of the core, the shell around it, and the ring outside."""
    lesion, core, around = image[depth < 0], image[_core(depth)], image[ring]
    shell = image[(depth < RING / 4) & ~_core(depth)]
    level = np.median(lesion)
    return [
        *np.percentile(around, [10, 90]),
        np.arcsinh((lesion.mean() - around.mean()) / (np.hypot(lesion.std(), around.std()) + 0.01)),
        np.mean(around < level) + np.mean(around == level) / 2,
        np.median(core),
        _log(core.std()),
        core.mean() - shell.mean(),
    ]


def _edges(image: np.ndarray, depth: np.ndarray, radius: float) -> list[float]:
    """How sharp and how complete the border is, and how rough the inside, at scales that follow the lesion's size."""
    fine, medium, coarse = (ndimage.gaussian_filter(image, share * radius) for share in (0.03, 0.07, 0.15))
    gradient = np.array(np.gradient(medium)) * radius
    strength = np.hypot(*gradient)
    border, core, ring = rim(depth < 0), _core(depth), (depth > RING / 2) & (depth < RING)
    outward = np.array(np.gradient(ndimage.gaussian_filter(depth, 1.0)))[:, border]
    rise = -(gradient[:, border] * outward).sum(0) / (np.hypot(*outward) + 1e-6)
    return [
        rise.mean(),
        *np.percentile(rise, [15, 85]),
        np.mean(np.abs(rise) / (strength[border] + 0.01)),
        _log(strength[border].mean()) - _log(strength[core].mean()),
        _log(np.abs(fine - medium)[core].mean()),
        _log(np.abs(medium - coarse)[core].mean()),
        _log(strength[core].mean()) - _log(strength[ring].mean()),
    ]


def _log(value: float) -> float:
    return np.log(value + 1e-3)
