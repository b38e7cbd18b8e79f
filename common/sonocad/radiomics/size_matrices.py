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


def glrlm(levels: Levels, region: Region, norm: str | None) -> dict[str, float]:
    """The features averaged over the directions, or with a `norm` those of the matrices' weighted sum."""
    offsets, lengths = region.run_offsets, np.arange(1.0, max(region.mask.shape) + 1)
    if not len(offsets):
        return dict.fromkeys(_RUNS, np.nan)
    counts = _count_runs(levels.grid, region.inside, region.steps_of(offsets), len(levels.values), len(lengths))[:, 1:]
    pixels = float(len(region.inside))
    if norm:
        weights = np.ones(len(offsets)) if norm == "no_weighting" else region.lengths(offsets, norm)
        counts, pixels = np.tensordot(weights, counts, 1)[None], pixels * weights.sum()
    table = [_features(runs.astype(float), levels.values, lengths, pixels) for runs in counts]
    return dict(zip(_RUNS, np.mean(table, axis=0).tolist(), strict=True))


def glszm(levels: Levels, region: Region) -> dict[str, float]:
    steps = region.steps_of(region.touching)
    counts, sizes = _count_zones(levels.grid, region.inside, np.concatenate([steps, -steps]), len(levels.values))
    return dict(zip(_ZONES, _features(counts, levels.values, sizes, float(len(region.inside))), strict=True))


def gldm(levels: Levels, region: Region) -> dict[str, float]:
    grid, equal = levels.grid, np.zeros_like(levels.grid)
    for step in region.steps.tolist():
        same = (grid[:-step] == grid[step:]).astype(equal.dtype)
        equal[:-step] += same
        equal[step:] += same
    sizes = np.arange(1.0, 2 * len(region.steps) + 2)
    counts = _count_dependences(grid, region.inside, equal, len(levels.values), len(sizes))[1:].astype(float)
    return dict(zip(_DEPENDENCES, _features(counts, levels.values, sizes, float(len(region.inside))), strict=True))


@kernel
def _count_runs(grid: np.ndarray, inside: np.ndarray, steps: np.ndarray, levels: int, longest: int) -> np.ndarray:
    counts = np.zeros((len(steps), levels + 1, longest), np.int32)
    so_far = np.zeros(len(grid), np.uint32)
    for direction in range(len(steps)):
        step = steps[direction]
        for position in inside:
            # Speckle would defeat branch prediction, so the comparisons are used as numbers.
            level = grid[position]
            before = np.uint32(so_far[position - step] * (grid[position - step] == level))
            so_far[position] = before + 1
            counts[direction, level, before] += grid[position + step] != level
    return counts


@kernel
def _count_zones(grid: np.ndarray, inside: np.ndarray, steps: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, with a column only for the sizes that occur, and those sizes. Negative steps have wrapped around."""
    left = grid.copy()
    queue = np.empty(len(inside) + 1, np.uintp)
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
            for step in steps:
                neighbour = position + step
                joins = left[neighbour] == level
                left[neighbour] *= not joins
                queue[np.uintp(size)] = neighbour
                size += joins
        if not column_of[size]:
            sizes[columns] = size
            columns += 1
            column_of[size] = columns
        zone_levels[zones], zone_columns[zones] = level, column_of[size]
        zones += 1
    counts = np.zeros((levels, columns))
    for zone in range(zones):
        counts[zone_levels[zone] - 1, zone_columns[zone] - 1] += 1
    return counts, sizes[:columns]


@kernel
def _count_dependences(grid: np.ndarray, inside: np.ndarray, equal: np.ndarray, levels: int, sizes: int) -> np.ndarray:
    counts = np.zeros((levels + 1, sizes), np.int32)
    for position in inside:
        counts[grid[position], equal[position]] += 1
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
def _features(counts: np.ndarray, levels: np.ndarray, sizes: np.ndarray, pixels: float) -> tuple[float, ...]:
    by_level, by_size = np.zeros(len(levels)), np.zeros(len(sizes))
    total = counts.sum()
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
