"""How far features depend on who drew the outline."""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sonocad.radiomics.region import bounding_box, widen

LEAST_ROWS = 3
"""The fewest regions of which an ICC is computed."""

_SHIFT = 0.1
"""The standard deviation of an outline's random shift, as a share of the region's radius."""
_KNOTS = 5


class Agreement(NamedTuple):
    """Each feature's ICC, and the ends of its 95% confidence interval."""

    icc: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@np.errstate(all="ignore")
def agreement(values: np.ndarray) -> Agreement:
    """ICC(2,1) of (region, outline, feature) values: two-way random effects, absolute agreement, one measurement.

    The interval is McGraw and Wong's. A feature that has the same value in all regions has no ICC, and gets NaN.
    """
    from scipy.stats import f

    n, k = values.shape[:2]
    constant = np.ptp(values, axis=(0, 1)) <= 1e-12 * np.abs(values).max((0, 1))
    values = values - values.mean((0, 1))
    by_region, by_outline = values.mean(1, keepdims=True), values.mean(0, keepdims=True)
    # The mean squares of a two-way analysis of variance.
    regions = k * (by_region**2).sum((0, 1)) / (n - 1)
    outlines = n * (by_outline**2).sum((0, 1)) / (k - 1)
    error = ((values - by_region - by_outline) ** 2).sum((0, 1)) / ((n - 1) * (k - 1))
    icc = (regions - error) / (regions + (k - 1) * error + k * (outlines - error) / n)

    a, b = k * icc * outlines, (n * (1 + (k - 1) * icc) - k * icc) * error
    freedom = (a + b) ** 2 / (a**2 / (k - 1) + b**2 / ((n - 1) * (k - 1)))
    rest = k * outlines + (k * n - k - n) * error
    ratios = f.ppf(0.975, n - 1, freedom), 1 / f.ppf(0.975, freedom, n - 1)
    ends = (np.where(icc > 1 - 1e-12, 1, n * (regions - r * error) / (r * rest + n * regions)) for r in ratios)
    return Agreement(*(np.where(constant, np.nan, figure) for figure in (icc, *ends)))


def perturbed_masks(mask: np.ndarray, spacing: Sequence[float], count: int, *, seed: int) -> Iterator[np.ndarray]:
    """Copies of a mask whose outline has moved in and out at random, as another reader's would.

    Half of the shift's variance grows or shrinks the whole region, and half varies smoothly along the outline. A
    region within one slice stays in it, and its innermost pixels always stay.
    """
    from scipy import ndimage

    if not count:
        return
    box = bounding_box(mask)
    extends = np.array(mask[box].shape) > 1
    steps = np.array(spacing)[extends]
    ball = math.pi ** (len(steps) / 2) / math.gamma(len(steps) / 2 + 1)
    radius = (np.count_nonzero(mask) * steps.prod() / ball) ** (1 / len(steps))
    spread = max(_SHIFT * radius, steps.min() / 2)
    window = widen(box, (np.ceil(3 * spread / np.array(spacing)) * extends).astype(int).tolist())
    near, half = mask[window], steps.min() / 2
    # The border makes the image's edge count as outside.
    inside = ndimage.distance_transform_edt(np.pad(near, [(int(one),) * 2 for one in extends]), spacing)
    inside = inside[tuple(slice(1, -1) if one else slice(None) for one in extends)]
    depth = np.where(near, inside - half, half - ndimage.distance_transform_edt(~near, spacing))
    rng = np.random.default_rng([seed, zlib.crc32(near.tobytes())])  # so that regions move independently
    for _ in range(count):
        knots = rng.normal(size=[_KNOTS] * mask.ndim)
        local = ndimage.zoom(knots, np.divide(near.shape, _KNOTS), order=1, mode="nearest")
        shift = (local / local.std() + rng.normal()) * spread / math.sqrt(2)
        moved = np.zeros_like(mask)
        moved[window] = depth + shift.clip(-0.5 * depth.max(), 3 * spread) > 0
        yield moved
