"""Tell rows of evenly spaced dots from speckle, text and calipers, and follow them through bright tissue."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sonocad.screen.dots.detection import RADII, Dots, Plane, find_dots

MAX_SPACING = 32


@dataclass(frozen=True)
class Chain:
    """The dots of one or more neighbouring outlines, in no order.

    ``level`` is the ink's value in ``plane``, and ``opacity`` a typical dot's at each of ``OFFSETS``.
    A ``solid`` chain is a stroke, whose dots have merged or never were dots. One that is not
    ``curved`` is mostly straight rows, and is an outline only if it closes. ``wide`` is 4 px or more.
    """

    points: np.ndarray
    plane: Plane
    level: float
    opacity: np.ndarray
    coloured: bool
    solid: bool
    wide: bool
    curved: bool


def find_chains(image: np.ndarray) -> list[Chain]:
    """The curved rows of dots, closed or open, in a (channel, row, column) image from 0 to 255."""
    chains: list[Chain] = []
    for dots in find_dots(image):
        free = np.ones(len(dots.points), dtype=bool)
        for chain in chains:  # A pale colour is also nearly white, and JPEG rings in other hues.
            free &= KDTree(chain.points).query(dots.points)[0] > (12 if dots.coloured else 4)
        dots = Dots(dots.points[free], dots.isolated[free], dots.plane, dots.coloured)
        if len(dots.points) >= 4:
            groups = _components(dots.points, np.full(len(dots.points), 2.0 * MAX_SPACING))
            found = (_chain(dots, groups == group) for group in np.flatnonzero(np.bincount(groups) >= 4))
            chains += [chain for chain in found if chain is not None]
    return chains


def local_spacing(points: np.ndarray) -> np.ndarray:
    """The distance between dots near each dot. Calipers and outlines in one image differ in it."""
    distances, neighbours = KDTree(points).query(points, min(5, len(points)))
    return np.minimum(np.median(distances[:, 2][neighbours], axis=1), MAX_SPACING)


def loose_ends(points: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Which dots have near neighbours on one side only, given their `local_spacing`."""
    distances, neighbours = KDTree(points).query(points, 4)
    arms = np.angle((points[neighbours[:, 1:]] - points[:, None]) @ [1, 1j])
    opposite = np.cos(arms - arms[:, :1]) < 0.17
    return ~(opposite & (distances[:, 1:] < 1.6 * spacing[:, None])).any(axis=1)


def _lines(points: np.ndarray, count: int) -> np.ndarray:
    """Number the longest straight rows from 1: calipers, rulers, sides of a Doppler box. The rest get 0."""
    labels = np.zeros(len(points), dtype=int)
    for label in range(1, count + 1):
        rest = points[labels == 0] @ [1, 1j]
        if len(rest) < 4:
            break
        first, second = rest[_pairs(len(rest))]
        across = ((rest - first) * np.exp(-1j * np.angle(second - first))).imag
        on_line = (np.abs(across) <= 1.2) & (first != second)
        best = on_line[on_line.sum(axis=1).argmax()]
        if best.sum() < (6 if label == 1 else 4) and not best.all():
            break
        labels[labels == 0] = label * best
    return labels


@lru_cache(maxsize=256)
def _pairs(count: int) -> np.ndarray:
    """The indices of the pairs of points through which a line is tried."""
    return np.random.default_rng(0).choice(count, size=(2, 300, 1))


def is_curved(points: np.ndarray, *, dots: int = 3, lines: int = 4) -> bool:
    """Whether a fair share of the points, and at least ``dots``, form a row that no few lines explain."""
    if len(points) < 5:
        return False
    regular, least = in_row(points), max(dots, min(0.15 * len(points), 12))
    return bool(regular.sum() >= least and (regular & (_lines(points, lines) == 0)).sum() >= least)


def _components(points: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Label the groups in which points lie within each other's reach."""
    first, second = KDTree(points).query_pairs(reach.max(), output_type="ndarray").T
    near = np.hypot(*(points[first] - points[second]).T) <= np.minimum(reach[first], reach[second])
    graph = coo_array((np.ones(near.sum()), (first[near], second[near])), shape=(len(points),) * 2)
    return connected_components(graph, directed=False)[1]


def in_row(points: np.ndarray) -> np.ndarray:
    """Which points lie between their two nearest neighbours, about equally far from both."""
    distances, neighbours = KDTree(points).query(points, 3)
    one, other = (points[neighbours[:, k]] - points for k in (1, 2))
    between = (one * other).sum(axis=1) < -0.1 * distances[:, 1] * distances[:, 2]
    return between & (distances[:, 2] <= np.minimum(1.6 * distances[:, 1], MAX_SPACING))


def _chain(dots: Dots, members: np.ndarray) -> Chain | None:
    points, isolated = dots.points[members], dots.isolated[members]
    regular = in_row(points)
    if regular.sum() < 3 or _is_field(points):
        return None
    peaks = dots.plane.around(points, RADII <= 1).max(axis=1)
    level = float(np.median(peaks[regular]))
    alike = peaks >= (0.4 * level if dots.coloured else level - 50)
    points, isolated = points[alike], isolated[alike]
    if len(points) < 4:
        return None

    # Stray candidates form small or disorderly clusters, apart from the outline.
    if not alike.all():
        regular = in_row(points)
    parts = _components(points, 3.5 * local_spacing(points))
    ordered, sizes = np.bincount(parts, regular), np.bincount(parts)
    keep = ((ordered >= 2) & (ordered >= 0.3 * sizes))[parts]
    points, isolated, regular = points[keep], isolated[keep], regular[keep]
    if regular.sum() < 3:
        return None
    # Calipers may cross the outline, in smaller and greyer dots than its own.
    bent = _lines(points, 2) == 0
    if (bent & regular).sum() < 3:
        bent[:] = True
    lone = (bent & regular & isolated).sum()
    thick = bent & regular & ~isolated & (dots.plane.around(points, RADII <= 2).mean(axis=1) >= 0.9 * level)
    solid = bool(lone < max(3, min(0.25 * (bent & regular).sum(), 12), 0.5 * thick.sum()))
    model = points[bent & regular & (isolated | solid)]
    level = float(np.median(dots.plane.around(model, RADII <= 1).max(axis=1)))
    background = dots.plane.ring(model, 5)[:, 10:11]
    opacity = np.median((dots.plane.around(model) - background) / np.maximum(level - background, 1), axis=0)
    wide = bool(opacity[RADII <= 2].mean() >= 0.75)
    if not dots.coloured:
        if solid and not (wide and _turns_upright(model)):
            return None
        inked = np.abs(dots.plane.around(points, RADII <= 1).max(axis=1) - level) <= 5
        points = points[(isolated | wide | inked) & ~_calipers(points, model, dots.plane)]
    if len(points) < 4:
        return None
    points = _follow(points, model, dots.plane, opacity)
    if in_row(points).mean() < 0.35 or not is_curved(points, lines=2):
        return None
    return Chain(points, dots.plane, level, opacity, dots.coloured, solid, wide, is_curved(points))


def _is_field(points: np.ndarray) -> bool:
    """Whether the points cover an area, and do not form a row."""
    if len(points) <= 60:
        return False
    crowd = KDTree(points).query_ball_point(points, 2.5 * local_spacing(points), return_length=True)
    return bool(np.quantile(crowd, 0.25) > 9)


def _calipers(points: np.ndarray, model: np.ndarray, plane: Plane) -> np.ndarray:
    """The dots of straight rows that are denser, greyer or thinner than the outline's ``model`` dots."""

    def traits(dots: np.ndarray) -> np.ndarray:
        values, background = plane.around(dots, RADII < 2.9), plane.ring(dots, 4)[:, 10]
        peak = values.max(axis=1)
        size = (values > ((peak + background) / 2)[:, None]).sum(axis=1)
        return np.median([KDTree(points).query(dots, 2)[0][:, 1], peak, size], axis=1)

    labels, (spacing, peak, size) = _lines(points, 4), traits(model)
    limits = [0.65 * spacing, peak - 18, 0.5 * size]
    unlike = [k for k in range(1, labels.max() + 1) if (traits(points[labels == k]) < limits).any()]
    return np.isin(labels, unlike)


def _turns_upright(points: np.ndarray) -> bool:
    """Whether a stroke has steep stretches, which a bright fascia lacks."""
    arms = np.abs(points[KDTree(points).query(points, 2)[1][:, 1]] - points)
    return bool((arms[:, 0] > arms[:, 1]).mean() >= 0.08)


def _follow(points: np.ndarray, model: np.ndarray, plane: Plane, opacity: np.ndarray) -> np.ndarray:
    """Add the faint and the touching dots: from each loose end, seek the known dot one step ahead."""
    core = (opacity >= 0.85 * opacity.max()) & (RADII < 2.9)
    if not core.any():
        return points
    rim = np.abs(RADII - RADII[core].max() - 1.7) <= 0.7
    known = plane.around(model, core).mean(axis=1)
    level = np.median(known)
    tolerance = 4 + 4 * np.median(np.abs(plane.around(model, core) - level).mean(axis=1))
    # Wide dots close together all touch. A caliper's line is as dense, but its dots are single pixels.
    radius = RADII[core].max()
    bold = 5 if radius > 1 and np.median(local_spacing(model)) < 2 * radius + 4 else 45
    dead_ends = set()
    for _ in range(12):
        count, spacing = len(points), local_spacing(points)
        behind = points[KDTree(points).query(points, 2)[1][:, 1]]
        for end in np.flatnonzero(loose_ends(points, spacing)):
            step = spacing[end]
            if (end, step) in dead_ends:
                continue
            reach, middle = int(1.5 * step), np.rint(points[end]).astype(int)
            low, high = np.maximum(middle - reach, 0), middle + reach + 1
            places = low + np.argwhere(plane.values[low[0] : high[0], low[1] : high[1]] >= level - 2 * tolerance)
            places = places[np.abs((places - points[end]) @ [1, 1j]) <= 1.5 * step]
            near = points[np.maximum(*np.abs(points - points[end]).T) < 2.2 * step + 4]
            gaps = np.abs(places @ [1, 1j] - (near @ [1, 1j])[:, None]).min(axis=0)
            places = places[gaps >= max(0.7 * step, 3.5)]
            if not len(places):
                dead_ends.add((end, step))
                continue
            values = plane.around(places, core)
            # An anti-aliased dot is brighter on bright tissue, so an excess counts for less.
            misfit = np.maximum(level - values, 0.3 * (values - level)).mean(axis=1)
            # A dot stands out all round, as a fascia does not, or boldly where it touches something.
            around = np.sort(plane.around(places, rim), axis=1)
            contrast = values.mean(axis=1) - np.minimum(around[:, -3], around[:, around.shape[1] // 3] + bold)
            fits = (misfit <= tolerance) & (contrast >= 4 + misfit)
            if not fits.any():
                dead_ends.add((end, step))
                continue
            move = (places - points[end]) @ [1, 1j]
            turn = np.abs(np.angle(move / ((points[end] - behind[end]) @ [1, 1j])))
            doubt = turn + 3 * np.abs(np.abs(move) / step - 1) + 2 * misfit / tolerance
            merit = np.log(np.maximum(contrast, 1)) - doubt
            best = np.argmax(np.where(fits, merit, -np.inf))
            if merit[best] > 0.5:
                points = np.vstack([points, places[best]])
        if len(points) == count:
            break
    return points
