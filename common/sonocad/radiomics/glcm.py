"""The grey level co-occurrence matrix: symmetric, with features averaged over the directions unless weighted."""

import math
from collections.abc import Iterator

import numpy as np

from sonocad.radiomics.compiled import EPSILON, kernel
from sonocad.radiomics.levels import Levels
from sonocad.radiomics.names import FEATURES
from sonocad.radiomics.region import Region

_NAMES = [name for name in FEATURES["glcm"] if name != "MCC"]


def glcm(levels: Levels, region: Region, norm: str | None, *, with_mcc: bool) -> dict[str, float]:
    """The GLCM features, over the directions in which the region has neighbours. They are NaN if there is none."""
    table, correlations = [], []
    for joint, marginal in _matrices(levels, region, norm):
        table.append(_features(joint, marginal, levels.values))
        correlations.append(_maximal_correlation(joint, marginal) if with_mcc else 1)
    if not table:
        return dict.fromkeys(FEATURES["glcm"], math.nan)
    features = {name: _mean(column) for name, column in zip(_NAMES, zip(*table, strict=True), strict=True)}
    if min(correlations) < 1e-4:
        # Where neighbours are independent, rounding decides whether PyRadiomics counts the direction at all.
        squares = np.sort([np.linalg.eigvals(_transitions(*pair)) for pair in _matrices(levels, region, norm)])[:, -2]
        with np.errstate(invalid="ignore"):
            correlations = np.sqrt(squares).real.tolist()
    return features | {"MCC": _mean(correlations)} if with_mcc else features


def _matrices(levels: Levels, region: Region, norm: str | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The joint and marginal probabilities of each direction in turn, or of their weighted sum."""
    counts: Iterator[np.ndarray] = (
        _count(levels.grid, region.inside, step, len(levels.values))[1:, 1:].astype(float) for step in region.steps
    )
    if norm:
        weights = (
            np.ones(len(region.steps))
            if norm == "no_weighting"
            else np.exp(-(region.lengths(region.offsets, norm) ** 2))
        )
        counts = iter([sum((weight * pairs for weight, pairs in zip(weights, counts, strict=True)), np.zeros((1, 1)))])
    return (_probabilities(pairs) for pairs in counts if pairs.any())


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
def _count(grid: np.ndarray, inside: np.ndarray, step: int, levels: int) -> np.ndarray:
    counts = np.zeros((levels + 1, levels + 1), np.int32)
    for position in inside:
        counts[grid[position], grid[position + step]] += 1
    return counts


@kernel
def _probabilities(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, total = len(pairs), 0.0
    for i in range(size):
        for j in range(size):
            total += 2 * pairs[i, j]
    joint, marginal = np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        for j in range(size):
            joint[i, j] = (pairs[i, j] + pairs[j, i]) / total
            marginal[i] += joint[i, j]
    return joint, marginal


def _transitions(joint: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """Haralick's Q."""
    q = np.zeros_like(joint)
    for column, share in zip(joint.T, marginal, strict=True):
        q += column[:, None] * column / (marginal[:, None] * share + EPSILON)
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
    surprises, own_surprises = np.empty((size, size)), np.empty((size, size))
    for i in range(size):  # the logarithms take most of the time, and the matrix is symmetric
        for j in range(i + 1):
            surprises[i, j] = surprises[j, i] = -np.log2(marginal[i] * marginal[j] + EPSILON)
            if joint[i, j]:
                own_surprises[i, j] = own_surprises[j, i] = -np.log2(joint[i, j] + EPSILON)
    for i in range(size):
        for j in range(size):
            p, surprise = joint[i, j], surprises[i, j]
            hxy2 += marginal[i] * marginal[j] * surprise
            if p:
                hxy += p * own_surprises[i, j]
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
