"""The grey level co-occurrence matrix: symmetric, at distance 1, with features averaged over the directions."""

import math

import numpy as np

from sonocad.radiomics.compiled import EPSILON, kernel
from sonocad.radiomics.levels import Levels
from sonocad.radiomics.names import FEATURES
from sonocad.radiomics.region import Region

_NAMES = [name for name in FEATURES["glcm"] if name != "MCC"]


def glcm(levels: Levels, region: Region) -> dict[str, float]:
    """The GLCM features, over the directions in which two pixels touch. They are NaN if there is none."""
    counts = [pairs for pairs in _count(levels.grid, region.inside, region.steps, len(levels.values)) if pairs.any()]
    if not counts:
        return dict.fromkeys(FEATURES["glcm"], math.nan)
    table, correlations = [], []
    for pairs in counts:
        joint, marginal = _probabilities(pairs)
        table.append(_features(joint, marginal, levels.values))
        correlations.append(_maximal_correlation(joint, marginal))
    features = {name: _mean(column) for name, column in zip(_NAMES, zip(*table, strict=True), strict=True)}
    if min(correlations) < 1e-4:
        # Where neighbours are independent, rounding decides whether PyRadiomics counts the direction at all.
        squares = np.sort(np.linalg.eigvals([_transitions(*_probabilities(pairs)) for pairs in counts]))[:, -2]
        with np.errstate(invalid="ignore"):
            correlations = np.sqrt(squares).real.tolist()
    return features | {"MCC": _mean(correlations)}


def _mean(values: tuple[float, ...] | list[float]) -> float:
    """The mean without NaNs, or 0 if all are NaN. Those are roots of numbers that rounding took below 0."""
    numbers = [value for value in values if value == value]
    return sum(numbers) / max(len(numbers), 1)


def _maximal_correlation(joint: np.ndarray, marginal: np.ndarray) -> float:
    """The root of the second eigenvalue of Haralick's Q, which is similar to the square of a symmetric matrix."""
    if len(joint) == 1:
        return 1.0
    values = np.linalg.eigvalsh(joint / np.sqrt(marginal[:, None] * marginal + EPSILON))
    return max(abs(values.item(0)), abs(values.item(-2)))


@kernel
def _count(grid: np.ndarray, inside: np.ndarray, steps: np.ndarray, levels: int) -> np.ndarray:
    counts = np.zeros((len(steps), levels + 1, levels + 1), np.int32)
    for position in inside:
        for direction in range(4):
            counts[direction, grid[position], grid[position + steps[direction]]] += 1
    return counts[:, 1:, 1:]


@kernel
def _probabilities(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, total = len(pairs), 0
    for i in range(size):
        for j in range(size):
            total += 2 * pairs[i, j]
    joint, marginal = np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        for j in range(size):
            joint[i, j] = (pairs[i, j] + pairs[j, i]) / total
            marginal[i] += joint[i, j]
    return joint, marginal


@kernel
def _transitions(joint: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """Haralick's Q."""
    size = len(joint)
    q = np.zeros((size, size))
    for i in range(size):
        for k in range(size):
            if joint[i, k]:
                for j in range(size):
                    q[i, j] += joint[i, k] * joint[j, k] / (marginal[i] * marginal[k] + EPSILON)
    return q


@kernel
def _entropy(shares: np.ndarray) -> float:
    total = 0.0
    for share in shares:
        if share:
            total -= share * np.log2(share + EPSILON)
    return total


@kernel
def _features(joint: np.ndarray, marginal: np.ndarray, levels: np.ndarray) -> tuple[float, ...]:
    """One direction's features, in the order of `_NAMES`."""
    size, top = len(levels), int(levels[-1])
    mean = variance = 0.0
    for i in range(size):
        mean += marginal[i] * levels[i]
    for i in range(size):
        variance += marginal[i] * (levels[i] - mean) ** 2

    sums, differences = np.zeros(2 * top + 1), np.zeros(top)
    autocorrelation = covariance = energy = peak = hxy = hxy1 = hxy2 = 0.0
    for i in range(size):
        for j in range(size):
            p, independent = joint[i, j], marginal[i] * marginal[j]
            surprise = -np.log2(independent + EPSILON)
            hxy2 += independent * surprise
            if p:
                hxy -= p * np.log2(p + EPSILON)
                hxy1 += p * surprise
                sums[int(levels[i] + levels[j])] += p
                differences[int(abs(levels[i] - levels[j]))] += p
                autocorrelation += p * levels[i] * levels[j]
                covariance += p * (levels[i] - mean) * (levels[j] - mean)
                energy += p * p
                peak = max(peak, p)

    tendency = shade = prominence = 0.0
    for k in range(len(sums)):
        tendency += sums[k] * (k - 2 * mean) ** 2
        shade += sums[k] * (k - 2 * mean) ** 3
        prominence += sums[k] * (k - 2 * mean) ** 4

    gap = gap_variance = contrast = inverse = moment = inverse_normalised = moment_normalised = inverse_variance = 0.0
    for k in range(top):
        p = differences[k]
        gap += p * k
        contrast += p * k * k
        inverse += p / (1 + k)
        moment += p / (1 + k * k)
        inverse_normalised += p / (1 + k / top)
        moment_normalised += p / (1 + (k / top) ** 2)
        inverse_variance += p / (k * k) if k else 0.0
    for k in range(top):
        gap_variance += differences[k] * (k - gap) ** 2

    hx = _entropy(marginal)
    return (
        autocorrelation,
        prominence,
        shade,
        tendency,
        contrast,
        covariance / (variance + EPSILON) if variance else 1.0,
        gap,
        _entropy(differences),
        gap_variance,
        inverse,
        moment,
        moment_normalised,
        inverse_normalised,
        (hxy - hxy1) / hx if hx else 0.0,
        np.sqrt(1 - math.e ** (-2 * (hxy2 - hxy))),
        inverse_variance,
        mean,
        energy,
        hxy,
        peak,
        2 * mean,
        _entropy(sums),
        variance,
    )
