"""Statistics of the region's intensities."""

import math

import numpy as np

from sonocad.radiomics.compiled import EPSILON, kernel
from sonocad.radiomics.levels import Levels


def first_order(values: np.ndarray, levels: Levels, *, pixel_area: float, shift: float) -> dict[str, float]:
    """The first-order features. Moments are a population's, kurtosis is not the excess, and a flat region has 0."""
    values = np.asarray(values, float)
    mean = float(values.sum()) / len(values)
    ordered = np.sort(values)
    lowest, p10, p25, median, p75, p90, highest = (_quantile(ordered, q) for q in (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1))
    core = ordered[ordered.searchsorted(p10) : ordered.searchsorted(p90, "right")]
    deviation, variance, third, fourth = _moments(values, mean)
    energy = _moments(values, -shift)[1] * len(values)
    shares = levels.counts / len(values)
    return {
        "10Percentile": p10,
        "90Percentile": p90,
        "Energy": energy,
        "Entropy": -(shares @ np.log2(shares + EPSILON)),
        "InterquartileRange": p75 - p25,
        "Kurtosis": fourth / (variance * variance or 1),
        "Maximum": highest,
        "MeanAbsoluteDeviation": deviation,
        "Mean": mean,
        "Median": median,
        "Minimum": lowest,
        "Range": highest - lowest,
        "RobustMeanAbsoluteDeviation": _moments(core, core.sum() / len(core))[0] if len(core) else math.nan,
        "RootMeanSquared": math.sqrt(energy / len(values)),
        "Skewness": third / (variance * math.sqrt(variance) or 1),
        "StandardDeviation": math.sqrt(variance),
        "TotalEnergy": energy * pixel_area,
        "Uniformity": shares @ shares,
        "Variance": variance,
    }


def _quantile(ordered: np.ndarray, share: float) -> float:
    """A quantile, interpolated from the nearer neighbour so that it rounds as the far slower `np.quantile` does."""
    index, fraction = divmod((len(ordered) - 1) * share, 1)
    below, above = ordered.item(int(index)), ordered.item(min(int(index) + 1, len(ordered) - 1))
    return below + (above - below) * fraction if fraction < 0.5 else above - (above - below) * (1 - fraction)


@kernel
def _moments(values: np.ndarray, centre: float) -> tuple[float, float, float, float]:
    """The mean absolute distance from `centre`, and the second to fourth moments about it."""
    first = second = third = fourth = 0.0
    for value in values:
        distance = value - centre
        square = distance * distance
        first += abs(distance)
        second += square
        third += square * distance
        fourth += square * square
    return first / len(values), second / len(values), third / len(values), fourth / len(values)
