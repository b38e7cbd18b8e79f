"""The shape of a region. Its outline or surface passes midway between the pixels inside and outside."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from sonocad.radiomics.compiled import kernel


def shape_2d(mask: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """The features of the outline that marching squares gives. `mask` is cropped to the region's box."""
    height, width = spacing
    padded = np.pad(mask, 1)
    cells, slanted, level, upright = _outline(padded)
    area = cells * height * width
    perimeter = slanted * math.hypot(height, width) / 2 + level * width + upright * height
    minor, major = _axis_lengths(mask, spacing)
    sphericity = 2 * math.sqrt(math.pi * area) / perimeter
    return {
        "Elongation": minor / major,
        "MajorAxisLength": major,
        "MaximumDiameter": _diameter(_vertices(padded) * spacing),
        "MeshSurface": area,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / area,
        "PixelSurface": np.count_nonzero(mask) * height * width,
        "Sphericity": sphericity,
        "SphericalDisproportion": 1 / sphericity,
    }


def shape_3d(mask: np.ndarray, spacing: Sequence[float]) -> dict[str, float]:
    """The features of the surface that marching cubes gives. `mask` is cropped to the region's box."""
    padded = np.pad(mask, 1)
    volume, area = _mesh(padded, spacing)
    least, minor, major = _axis_lengths(mask, spacing)
    vertices = _vertices(padded) * spacing
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    return {
        "Elongation": minor / major,
        "Flatness": least / major,
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        "Maximum2DDiameterColumn": _diameter(vertices, flat_axis=1),
        "Maximum2DDiameterRow": _diameter(vertices, flat_axis=2),
        "Maximum2DDiameterSlice": _diameter(vertices, flat_axis=0),
        "Maximum3DDiameter": _diameter(vertices),
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "Sphericity": sphericity,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": area / volume,
        "VoxelVolume": np.count_nonzero(mask) * math.prod(spacing),
        "Compactness1": volume / (area**1.5 * math.sqrt(math.pi)),
        "Compactness2": sphericity**3,
        "SphericalDisproportion": 1 / sphericity,
    }


def _axis_lengths(mask: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Four standard deviations along each principal axis, rising. The moments come from the mask's projections."""
    axes = range(mask.ndim)
    count, covariance = np.count_nonzero(mask), np.zeros((mask.ndim, mask.ndim))
    for second in axes:
        for first in range(second):
            counts = mask.sum(tuple(axis for axis in axes if axis not in (first, second)), float)
            centred = []
            for axis, margin in (first, counts.sum(1)), (second, counts.sum(0)):
                places = np.arange(len(margin), dtype=float)
                centred.append((places - places @ margin / count) * spacing[axis])
                covariance[axis, axis] = centred[-1] ** 2 @ margin
            covariance[second, first] = centred[0] @ counts @ centred[1]
    return 4 * np.sqrt(np.linalg.eigvalsh(covariance / count).clip(0))


def _mesh(padded: np.ndarray, spacing: Sequence[float]) -> tuple[float, float]:
    """The volume and the area of the surface.

    Cubes with the same corners inside hold the same triangles. So it is enough to count the cubes of each kind, and
    to add up where they lie, since the volume is a sum of tetrahedra between the triangles and the origin.
    """
    kinds = padded.astype(np.uint8)
    kinds = kinds[:, :, :-1] + kinds[:, :, 1:] * 2
    kinds = kinds[:, :-1] + kinds[:, 1:] * 4
    kinds = kinds[:-1] + kinds[1:] * 16
    cut = np.flatnonzero((kinds > 0) & (kinds < 255))
    found = kinds.ravel()[cut]
    counts = np.bincount(found, minlength=256)
    places = np.stack([np.bincount(found, place, 256) for place in np.unravel_index(cut, kinds.shape)], axis=1)
    corners, normals = _triangles()
    volume = (normals * (counts[:, None, None] * corners + places[:, None])).sum() / 6
    voxel = math.prod(spacing)
    area = counts @ np.linalg.norm(normals * voxel / spacing, axis=2).sum(1) / 2
    return volume * voxel, area


@cache
def _triangles() -> tuple[np.ndarray, np.ndarray]:
    """For each kind of cube, a corner of each triangle and its outward normal, which is twice its area long.

    PyRadiomics has Lorensen's table for the cubes whose corner (1, 1, 0) is outside. For the others it turns the
    triangles of the opposite cube around, which can leave holes. scikit-image's own choices would give other values.
    """
    from skimage.measure import marching_cubes

    corners, normals = np.zeros((2, 256, 5, 3))
    for kind in range(1, 256):
        cube = np.unpackbits(np.array([kind], np.uint8), bitorder="little").reshape(2, 2, 2)
        if not cube[1, 1, 0]:
            vertices, faces, *_ = marching_cubes(cube, 0.5, method="lorensen", gradient_direction="ascent")
            a, b, c = vertices[faces].transpose(1, 0, 2).round(1)
            corners[[kind, 255 - kind], : len(a)] = a
            normals[kind, : len(a)] = np.cross(b - a, c - a)
            normals[255 - kind] = -normals[kind]
    return corners, normals


def _vertices(padded: np.ndarray) -> np.ndarray:
    """The points midway between a pixel inside and one outside."""
    found = []
    for axis, half in enumerate(np.eye(padded.ndim) / 2):
        changes = np.diff(padded, axis=axis)
        found.append(np.column_stack(np.unravel_index(np.flatnonzero(changes), changes.shape)) + half)
    return np.concatenate(found)


def _diameter(vertices: np.ndarray, flat_axis: int | None = None) -> float:
    """The largest distance between two vertices. With `flat_axis`, they must lie in one plane across that axis."""
    planes = np.zeros(len(vertices)) if flat_axis is None else vertices[:, flat_axis]
    axes = np.ascontiguousarray(vertices.T if flat_axis is None else np.delete(vertices.T, flat_axis, axis=0))
    axes = axes - (axes.min(1, keepdims=True) + axes.max(1, keepdims=True)) / 2
    radii = np.sqrt((axes * axes).sum(0))
    order = np.lexsort((-radii, planes))
    return _longest(np.ascontiguousarray(axes.T[order]), radii[order], planes[order])


@kernel
def _longest(points: np.ndarray, radii: np.ndarray, planes: np.ndarray) -> float:
    """In each plane the outermost points come first. Two points are no farther apart than the sum of their radii."""
    longest = 0.0
    for a in range(len(points)):
        for b in range(a + 1, len(points)):
            if planes[b] != planes[a] or radii[a] + radii[b] < longest:
                break
            square = 0.0
            for axis in range(points.shape[1]):
                square += (points[a, axis] - points[b, axis]) ** 2
            if square > longest * longest:
                longest = math.sqrt(square)
    return longest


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
