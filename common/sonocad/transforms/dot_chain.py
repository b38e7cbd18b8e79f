"""Tell rows of evenly spaced dots from speckle, text and calipers, and follow them through bright tissue."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sonocad.transforms.dots import RADII, Dots, Plane, find_dots

MAX_SPACING = 32


@dataclass(frozen=True)
class Chain:
    """The dots of one or more neighbouring outlines, in no order.

    ``level`` is the ink's value in ``plane``, and ``opacity`` a typical dot's at each of ``OFFSETS``.
    A ``solid`` chain is a stroke, whose dots have merged or never were dots.
    """

    points: np.ndarray
    plane: Plane
    level: float
    opacity: np.ndarray
    coloured: bool
    solid: bool


def find_chains(image: np.ndarray) -> list[Chain]:
    """The curved rows of dots, closed or open, in a (channel, row, column) image from 0 to 255."""
    chains: list[Chain] = []
    for dots in find_dots(image):
        free = np.ones(len(dots.points), dtype=bool)
        for chain in chains:  # A pale colour is also nearly white, and JPEG rings in other hues.
            free &= KDTree(chain.points).query(dots.points)[0] > 4
        dots = Dots(dots.points[free], dots.isolated[free], dots.plane, dots.coloured)
        if len(dots.points) >= 4:
            groups = _components(dots.points, np.full(len(dots.points), 2.0 * MAX_SPACING))
            found = (_chain(dots, groups == group) for group in np.flatnonzero(np.bincount(groups) >= 4))
            chains += [chain for chain in found if chain is not None]
    return chains


def local_spacing(points: np.ndarray) -> np.ndarray:
    """The distance between dots near each dot. Calipers and outlines in one image differ in it."""
    distances, neighbours = KDTree(points).query(points, min(5, len(points)))
    return np.minimum(np.median(distances[:, 1][neighbours], axis=1), MAX_SPACING)


def off_lines(points: np.ndarray, *, lines: int = 4) -> np.ndarray:
    """Which points are left without the longest straight rows: calipers, rulers, sides of a Doppler box."""
    left = np.ones(len(points), dtype=bool)
    for _ in range(lines):
        rest = points[left] @ [1, 1j]
        if len(rest) < 4:
            break
        first, second = np.random.default_rng(0).choice(rest, size=(2, 200, 1))
        across = ((rest - first) * np.exp(-1j * np.angle(second - first))).imag
        on_line = (np.abs(across) <= 1.2) & (first != second)
        best = on_line[on_line.sum(axis=1).argmax()]
        if best.sum() < 6 and not (best.all() or (best.sum() >= 4 and not left.all())):
            break
        left[left] = ~best
    return left


def is_curved(points: np.ndarray, *, dots: int = 3) -> bool:
    """Whether a fair share of the points, and at least ``dots``, form a row that no few lines explain."""
    if len(points) < 4:
        return False
    bent = (_in_row(points) & off_lines(points)).sum()
    return bool(bent >= max(dots, min(0.15 * len(points), 12)))


def _components(points: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Label the groups in which points lie within each other's reach."""
    first, second = KDTree(points).query_pairs(reach.max(), output_type="ndarray").T
    near = np.hypot(*(points[first] - points[second]).T) <= np.minimum(reach[first], reach[second])
    graph = coo_array((np.ones(near.sum()), (first[near], second[near])), shape=(len(points),) * 2)
    return connected_components(graph, directed=False)[1]


def _in_row(points: np.ndarray) -> np.ndarray:
    """Which points lie between their two nearest neighbours, about equally far from both."""
    distances, neighbours = KDTree(points).query(points, 3)
    one, other = (points[neighbours[:, k]] - points for k in (1, 2))
    between = (one * other).sum(axis=1) < -0.1 * distances[:, 1] * distances[:, 2]
    return between & (distances[:, 2] <= np.minimum(1.6 * distances[:, 1], MAX_SPACING))


def _chain(dots: Dots, members: np.ndarray) -> Chain | None:
    points, isolated = dots.points[members], dots.isolated[members]
    peaks = dots.plane.around(points, RADII <= 1).max(axis=1)
    in_row = _in_row(points)
    if in_row.sum() < 3:
        return None
    level = float(np.median(peaks[in_row]))
    alike = peaks >= (0.4 * level if dots.coloured else level - 50)
    points, isolated = points[alike], isolated[alike]
    if len(points) < 4:
        return None

    # Stray candidates form small or disorderly clusters, apart from the outline.
    in_row = _in_row(points)
    parts = _components(points, 3.5 * local_spacing(points))
    ordered, sizes = np.bincount(parts, in_row), np.bincount(parts)
    keep = ((ordered >= 2) & (ordered >= 0.3 * sizes))[parts]
    points, isolated, in_row = points[keep], isolated[keep], in_row[keep]
    if in_row.sum() < 3:
        return None
    solid = bool((isolated & in_row).sum() < max(3, min(0.25 * len(points), 12)))
    if not is_curved(points if solid or dots.coloured else points[isolated]):
        return None

    # Calipers may cross the outline, in smaller and greyer dots than its own.
    typical = in_row & (isolated | solid)
    bent = typical & off_lines(points)
    model = points[bent if bent.sum() >= 3 else typical]
    level = float(np.median(dots.plane.around(model, RADII <= 1).max(axis=1)))
    background = dots.plane.ring(model, 5)[:, 10:11]
    opacity = np.median((dots.plane.around(model) - background) / np.maximum(level - background, 1), axis=0)
    if solid and not dots.coloured and not _is_merged_dots(model, opacity):
        return None
    points = _follow(points, model, dots.plane, opacity)
    if len(points) < 5 or _in_row(points).sum() < 4:
        return None
    return Chain(points, dots.plane, level, opacity, dots.coloured, solid)


def _is_merged_dots(points: np.ndarray, opacity: np.ndarray) -> bool:
    """Whether a white stroke is thicker than text, and turns upright as a fascia does not."""
    arms = np.abs(points[KDTree(points).query(points, 2)[1][:, 1]] - points)
    return bool(opacity[RADII <= 2].mean() >= 0.85 and (arms[:, 0] > arms[:, 1]).mean() >= 0.1)


def _follow(points: np.ndarray, model: np.ndarray, plane: Plane, opacity: np.ndarray) -> np.ndarray:
    """Add the faint and the touching dots: from each loose end, seek the known dot one step ahead."""
    core = (opacity >= 0.85 * opacity.max()) & (RADII < 2.9)
    if not core.any():
        return points
    rim = np.abs(RADII - RADII[core].max() - 1.7) <= 0.7
    known = plane.around(model, core).mean(axis=1)
    level = np.median(known)
    tolerance = 4 + 4 * np.median(np.abs(plane.around(model, core) - level).mean(axis=1))
    # A dot with a neighbour on each side still has half its rim free; a fascia must not pass for a lone dot.
    touching = np.median(local_spacing(model)) < 2 * RADII[core].max() + 4
    rank = int((0.5 if touching else 0.75) * rim.sum())
    for _ in range(12):
        count, spacing, tree = len(points), local_spacing(points), KDTree(points)
        distances, neighbours = tree.query(points, 4)
        arms = (points[neighbours[:, 1:]] - points[:, None]) @ [1, 1j]
        opposite = (np.abs(np.angle(arms / arms[:, :1])) > 1.4) & (distances[:, 1:] < 1.6 * spacing[:, None])
        for end in np.flatnonzero(~opposite.any(axis=1)):
            step = spacing[end]
            grid = np.mgrid[-int(1.5 * step) : int(1.5 * step) + 1, -int(1.5 * step) : int(1.5 * step) + 1]
            places = np.rint(points[end]) + grid.reshape(2, -1).T
            places = places[((places >= 0) & (places < plane.values.shape)).all(axis=1)]
            places = places[plane.values[tuple(places.astype(int).T)] >= level - 2 * tolerance]
            move = (places - points[end]) @ [1, 1j]
            misfit = np.abs(plane.around(places, core) - level).mean(axis=1)
            contrast = level - np.sort(plane.around(places, rim), axis=1)[:, rank]
            fits = (misfit <= tolerance) & (contrast >= 4 + 2 * misfit) & (np.abs(move) <= 1.5 * step)
            gaps = np.abs(places[fits] @ [1, 1j] - (points @ [1, 1j])[:, None]).min(axis=0, initial=np.inf)
            fits[fits] = gaps >= max(0.7 * step, 3.5)
            if fits.any():
                turn = np.abs(np.angle(-move / arms[end, 0]))
                doubt = turn + 3 * np.abs(np.abs(move) / step - 1) + 2 * misfit / tolerance
                merit = np.log(np.maximum(contrast, 1)) - doubt
                best = np.argmax(np.where(fits, merit, -np.inf))
                if merit[best] > 0.5:
                    points = np.vstack([points, places[best]])
        if len(points) == count:
            break
    return points
