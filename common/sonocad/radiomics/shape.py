"""2D shape. The outline is that of marching squares: it passes midway between the pixels inside and outside."""

import math

import numpy as np

from sonocad.radiomics.compiled import kernel
from sonocad.radiomics.region import Region


def shape(region: Region, spacing: tuple[float, ...]) -> dict[str, float]:
    height, width = spacing
    cells, slanted, level, upright = _outline(region.padded)
    area = cells * height * width
    perimeter = slanted * math.hypot(height, width) / 2 + level * width + upright * height
    points = np.array(region.coordinates, float)
    points -= points.mean(axis=1, keepdims=True)
    covariance = points @ points.T * np.outer(spacing, spacing) / len(region.inside)
    minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    return {
        "Elongation": minor / major,
        "MajorAxisLength": major,
        "MaximumDiameter": _diameter(region.padded, height, width),
        "MeshSurface": area,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / area,
        "PixelSurface": len(region.inside) * height * width,
        "Sphericity": 2 * math.sqrt(math.pi * area) / perimeter,
    }


@kernel
def _outline(mask: np.ndarray) -> tuple[float, int, int, int]:
    """The area in pixels, and the outline's pieces: those that cut a corner, the level and the upright ones."""
    eighths = slanted = level = upright = 0
    for row in range(mask.shape[0] - 1):
        for column in range(mask.shape[1] - 1):
            corner, right, below = mask[row, column], mask[row, column + 1], mask[row + 1, column]
            inside = int(corner) + int(right) + int(below) + int(mask[row + 1, column + 1])
            if inside == 4:
                eighths += 8
            elif inside == 3:
                eighths += 7
                slanted += 1
            elif inside == 2 and right != below:
                eighths += 4
                level += corner == right
                upright += corner == below
            else:  # pixels that touch only at a corner are outlined apart
                eighths += inside
                slanted += inside
    return eighths / 8, slanted, level, upright


@kernel
def _diameter(mask: np.ndarray, height: float, width: float) -> float:
    """The largest diameter. Its ends are each the first or last vertex on their line, half a row apart."""
    lines = 2 * mask.shape[0]
    first, last = np.full(lines, np.inf), np.full(lines, -np.inf)
    for row in range(1, mask.shape[0] - 1):
        left, right = 0, mask.shape[1] - 1
        while left <= right and not mask[row, left]:
            left += 1
        while left <= right and not mask[row, right]:
            right -= 1
        if left <= right:
            for line in range(2 * row - 1, 2 * row + 2):
                reach = 0.5 if line == 2 * row else 0.0
                first[line], last[line] = min(first[line], left - reach), max(last[line], right + reach)
    longest = 0.0
    for a in range(lines):
        for b in range(a, lines):
            across = max(last[a] - first[b], last[b] - first[a])
            if across >= 0:
                longest = max(longest, (across * width) ** 2 + ((b - a) * height / 2) ** 2)
    return math.sqrt(longest)
