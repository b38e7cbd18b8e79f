"""The neighbouring grey tone difference matrix (Amadasun and King, 1989)."""

import numpy as np

from sonocad.radiomics.compiled import kernel
from sonocad.radiomics.levels import Levels
from sonocad.radiomics.names import FEATURES
from sonocad.radiomics.region import Region


def ngtdm(levels: Levels, region: Region) -> dict[str, float]:
    """The NGTDM features. A flat region has PyRadiomics's values: a coarseness of a million, and 0 for the others."""
    tones = np.append(0, levels.values).astype(np.int32).take(levels.grid)
    sums = region.sum_of_neighbours(tones)
    differences = _differences(levels.grid, region.inside, sums, region.neighbour_counts, levels.values)
    features = _features(levels.values, levels.counts / len(region.inside), differences, len(region.inside))
    return dict(zip(FEATURES["ngtdm"], features, strict=True))


@kernel
def _differences(
    grid: np.ndarray, inside: np.ndarray, sums: np.ndarray, counts: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """For each level, how far its pixels are from the mean of their neighbours, in all."""
    differences = np.zeros(len(levels))
    for position in inside:
        if counts[position]:
            rank = grid[position] - 1
            differences[rank] += abs(levels[rank] - sums[position] / counts[position])
    return differences


@kernel
def _features(levels: np.ndarray, shares: np.ndarray, differences: np.ndarray, pixels: int) -> tuple[float, ...]:
    size = len(levels)
    total = weighted = imbalance = complexity = contrast = strength = 0.0
    for i in range(size):
        total += differences[i]
        weighted += shares[i] * differences[i]
        for j in range(size):
            gap, both = abs(levels[i] - levels[j]), shares[i] + shares[j]
            imbalance += abs(levels[i] * shares[i] - levels[j] * shares[j])
            complexity += gap * (shares[i] * differences[i] + shares[j] * differences[j]) / both
            contrast += shares[i] * shares[j] * gap * gap
            strength += both * gap * gap
    return (
        weighted / imbalance if imbalance else 0.0,
        1 / weighted if weighted else 1e6,
        complexity / pixels,
        contrast * total / (pixels * size * (size - 1)) if size > 1 else 0.0,
        strength / total if total else 0.0,
    )
