"""GLRLM, GLSZM and GLDM. Each counts things by grey level and size, and they share their formulas.

The things are runs along a direction, zones of touching pixels, and pixels with their equal neighbours.
"""

import numpy as np

from sonocad.radiomics.compiled import EPSILON, kernel
from sonocad.radiomics.levels import Levels
from sonocad.radiomics.region import Region

# For each result of `_features`, its name among runs, zones and dependences.
_RUNS, _ZONES, _DEPENDENCES = zip(
    ("ShortRunEmphasis", "SmallAreaEmphasis", "SmallDependenceEmphasis"),
    ("LongRunEmphasis", "LargeAreaEmphasis", "LargeDependenceEmphasis"),
    ("LowGrayLevelRunEmphasis", "LowGrayLevelZoneEmphasis", "LowGrayLevelEmphasis"),
    ("HighGrayLevelRunEmphasis", "HighGrayLevelZoneEmphasis", "HighGrayLevelEmphasis"),
    *(
        (f"{run}Run{grey}", f"{size}Area{grey}", f"{size}Dependence{grey}")
        for run, size in (("Short", "Small"), ("Long", "Large"))
        for grey in ("LowGrayLevelEmphasis", "HighGrayLevelEmphasis")
    ),
    ("GrayLevelNonUniformity",) * 3,
    ("GrayLevelNonUniformityNormalized",) * 3,
    ("RunLengthNonUniformity", "SizeZoneNonUniformity", "DependenceNonUniformity"),
    ("RunLengthNonUniformityNormalized", "SizeZoneNonUniformityNormalized", "DependenceNonUniformityNormalized"),
    ("GrayLevelVariance",) * 3,
    ("RunVariance", "ZoneVariance", "DependenceVariance"),
    ("RunEntropy", "ZoneEntropy", "DependenceEntropy"),
    ("RunPercentage", "ZonePercentage", "DependencePercentage"),
    strict=True,
)


def glrlm(levels: Levels, region: Region) -> dict[str, float]:
    lengths = np.arange(1.0, max(region.mask.shape) + 1)
    total = np.zeros(len(_RUNS))
    for step in region.run_steps:
        counts = _count_runs(levels.grid, region.inside, step, len(levels.values), len(lengths))
        total += _features(counts, levels.values, lengths, len(region.inside))
    return dict(zip(_RUNS, (total / (len(region.run_steps) or np.nan)).tolist(), strict=True))


def glszm(levels: Levels, region: Region) -> dict[str, float]:
    counts, sizes = _count_zones(levels.grid, region.inside, region.steps, len(levels.values))
    return dict(zip(_ZONES, _features(counts, levels.values, sizes, len(region.inside)), strict=True))


def gldm(levels: Levels, region: Region) -> dict[str, float]:
    counts = _count_dependences(levels.grid, region.inside, region.steps, len(levels.values))
    features = _features(counts, levels.values, np.arange(1.0, 10), len(region.inside))
    return dict(zip(_DEPENDENCES, features, strict=True))


@kernel
def _count_runs(grid: np.ndarray, inside: np.ndarray, step: int, levels: int, longest: int) -> np.ndarray:
    counts = np.zeros((levels, longest), np.int32)
    so_far = np.zeros(len(grid), np.int32)
    for position in inside:
        # Speckle would defeat branch prediction, so the comparisons are used as numbers.
        level = grid[position]
        before = so_far[position - step] * (grid[position - step] == level)
        so_far[position] = before + 1
        counts[level - 1, before] += grid[position + step] != level
    return counts


@kernel
def _count_zones(grid: np.ndarray, inside: np.ndarray, steps: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, with a column only for the sizes that occur, and those sizes."""
    left = grid.copy()
    queue = np.empty(len(inside) + 1, np.int64)
    zone_levels, zone_columns = np.empty(len(inside), np.int32), np.empty(len(inside), np.int32)
    column_of, sizes = np.zeros(len(inside) + 1, np.int32), np.empty(len(inside))
    zones = columns = 0
    for seed in inside:
        level = left[seed]
        if not level:
            continue
        left[seed], queue[0] = 0, seed
        done, size = 0, 1
        while done < size:
            position = queue[done]
            done += 1
            for direction in range(4):
                for neighbour in (position - steps[direction], position + steps[direction]):
                    joins = left[neighbour] == level
                    left[neighbour] *= not joins
                    queue[size] = neighbour
                    size += joins
        if not column_of[size]:
            sizes[columns] = size
            columns += 1
            column_of[size] = columns
        zone_levels[zones], zone_columns[zones] = level, column_of[size]
        zones += 1
    counts = np.zeros((levels, columns), np.int32)
    for zone in range(zones):
        counts[zone_levels[zone] - 1, zone_columns[zone] - 1] += 1
    return counts, sizes[:columns]


@kernel
def _count_dependences(grid: np.ndarray, inside: np.ndarray, steps: np.ndarray, levels: int) -> np.ndarray:
    counts = np.zeros((levels, 9), np.int32)
    for position in inside:
        level, equal = grid[position], 0
        for direction in range(4):
            equal += grid[position - steps[direction]] == level
            equal += grid[position + steps[direction]] == level
        counts[level - 1, equal] += 1
    return counts


@kernel
def _spread(counts: np.ndarray, values: np.ndarray, total: float) -> tuple[float, float, float, float]:
    """Of one margin: the means of 1 / x² and of x², the non-uniformity and the variance."""
    small = large = non_uniformity = mean = variance = 0.0
    for n in range(len(values)):
        small += counts[n] / values[n] ** 2
        large += counts[n] * values[n] ** 2
        non_uniformity += counts[n] ** 2
        mean += counts[n] * values[n]
    for n in range(len(values)):
        variance += counts[n] * (values[n] - mean / total) ** 2
    return small / total, large / total, non_uniformity / total, variance / total


@kernel
def _features(counts: np.ndarray, levels: np.ndarray, sizes: np.ndarray, pixels: int) -> tuple[float, ...]:
    by_level, by_size = np.zeros(len(levels)), np.zeros(len(sizes))
    total = float(counts.sum())
    small_low = small_high = large_low = large_high = entropy = 0.0
    for i in range(len(levels)):
        for j in range(len(sizes)):
            if counts[i, j]:
                by_level[i] += counts[i, j]
                by_size[j] += counts[i, j]
                share, level, size = counts[i, j] / total, levels[i] ** 2, sizes[j] ** 2
                small_low += share / (size * level)
                small_high += share * level / size
                large_low += share * size / level
                large_high += share * size * level
                entropy -= share * np.log2(share + EPSILON)
    low, high, level_non_uniformity, level_variance = _spread(by_level, levels, total)
    small, large, size_non_uniformity, size_variance = _spread(by_size, sizes, total)
    return (
        small,
        large,
        low,
        high,
        small_low,
        small_high,
        large_low,
        large_high,
        level_non_uniformity,
        level_non_uniformity / total,
        size_non_uniformity,
        size_non_uniformity / total,
        level_variance,
        size_variance,
        entropy,
        total / pixels,
    )
