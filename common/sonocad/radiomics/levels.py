"""From intensities to grey levels."""

from dataclasses import dataclass

import numpy as np

from sonocad.errors import ImageError
from sonocad.radiomics.compiled import kernel
from sonocad.radiomics.region import Region
from sonocad.radiomics.settings import MAX_LEVELS, Settings


class TooManyLevels(ImageError):
    """The bin width does not suit the image. Rows must share a width, so the command stops at the first."""


@dataclass(frozen=True)
class Levels:
    """A discretised region. Matrices have a row only for the levels that occur.

    Attributes:
        grid: For each position of the `Region`, the rank of its level from 1, or 0 outside.
        values: The levels that occur, rising. The lowest bin is level 1.
        counts: The pixels of each.
    """

    grid: np.ndarray
    values: np.ndarray
    counts: np.ndarray


def discretise(values: np.ndarray, region: Region, settings: Settings) -> Levels:
    edges = bin_edges(values.min(), values.max(), settings)
    return Levels(*_assign(np.asarray(values, float), np.asarray(edges, float), region.inside, region.padded.size))


def bin_edges(low: np.floating, high: np.floating, settings: Settings) -> np.ndarray:
    """The bins' edges: at multiples of the width, or evenly over the range, rounded to the values' own type."""
    if not np.isfinite(float(high) - float(low)):
        raise ImageError("The region has values that are NaN or infinite. Replace them with numbers.")
    if settings.bin_count:
        try:
            edges = np.histogram_bin_edges(np.array([low, high]), settings.bin_count)
        except ValueError:
            raise ImageError(
                f"The region is flat but for rounding, so it cannot be cut into {settings.bin_count} bins. "
                "Give a bin width instead."
            ) from None
        edges[-1] = np.inf  # the brightest pixel belongs to the last bin
        return edges
    width = settings.bin_width
    levels = float(high - low) / width
    if levels > MAX_LEVELS:
        fitting = float(f"{(high - low) / 64:.1g}")
        raise TooManyLevels(
            f"A bin width of {width:g} cuts the region's values, {low:g} to {high:g}, into {levels:,.0f} grey levels, "
            f"past the limit of {MAX_LEVELS:,}. Give a --bin-width near {fitting:g}, or --bin-count 64."
        )
    start = low - low % width
    edges = np.arange(start, high + 2 * width, width)
    return edges if len(edges) > 1 else np.array([start, np.inf])


@kernel
def _assign(
    values: np.ndarray, edges: np.ndarray, inside: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid = np.zeros(size, np.uint16)
    last = len(edges)
    histogram = np.zeros(last + 1, np.int64)
    per_unit = 1 / (edges[1] - edges[0]) if edges[1] > edges[0] else 0.0
    for n in range(len(values)):
        # Arithmetic comes within a bin of the level, and the edges themselves decide.
        value = values[n]
        level = int(min((value - edges[0]) * per_unit + 1, last))
        while level < last and value >= edges[level]:
            level += 1
        while level > 1 and value < edges[level - 1]:
            level -= 1
        grid[inside[n]] = level
        histogram[level] += 1

    rank = np.zeros(last + 1, np.uint16)
    levels, counts = np.zeros(last), np.zeros(last)
    found = 0
    for level in range(1, last + 1):
        if histogram[level]:
            levels[found], counts[found] = level, histogram[level]
            found += 1
            rank[level] = found
    if levels[found - 1] != found:
        for position in inside:
            grid[position] = rank[grid[position]]
    return grid, levels[:found], counts[:found]
