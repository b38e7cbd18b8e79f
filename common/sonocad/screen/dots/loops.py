"""Link a chain's dots into closed loops, and fill them."""

import numpy as np
from scipy.spatial import Delaunay
from skimage.draw import polygon2mask

from sonocad.screen.dots.chains import Chain, local_spacing, loose_ends
from sonocad.screen.dots.detection import RADII

MAX_GAP = 3.4
"""The longest step that is bridged, in spacings: two dots may be missing."""

_SLIGHT = 0.05  # A gap of this share of a long outline is bridged too.
_MIN_STEP = 6.0  # Points on a merged stroke lie closer than the dots that made it.


def find_loops(chain: Chain) -> list[np.ndarray]:
    """The closed outlines of a chain, each as its (row, column) points in order."""
    points = chain.points
    spacing = local_spacing(points)
    # Joggled, as dots on a pixel grid are often on one line or circle.
    mesh = Delaunay(points + np.random.default_rng(0).normal(0, 1e-3, points.shape))
    # Stray marks beside a gap hide its loose ends, so if little closes, let any dot end a gap.
    for loose in (loose_ends(points, spacing), np.ones(len(points), dtype=bool)):
        loops = []
        for boundary in _boundaries(mesh, _enclosed(mesh, chain, spacing, loose)):
            loop = _take_in(boundary.copy(), points, spacing)
            if 5 <= len(loop) <= 2 * len(boundary) and _is_closed(points[loop], chain):
                loops.append(_along_border(points[loop], chain.plane.values.shape))
        if sum(map(len, loops)) >= 0.6 * len(points):
            break
    return loops


def fill_loop(loop: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Fill a smooth curve through the dots. Straight chords would cut the edge off a small lesion."""
    curve = loop
    for _ in range(2):  # Four-point subdivision, with the bulge limited by each chord's own length.
        before, after, beyond = (np.roll(curve, shift, axis=0) for shift in (1, -1, -2))
        chord = np.linalg.norm(after - curve, axis=1, keepdims=True)
        bulge = sum(
            arm * np.minimum(1, chord / np.maximum(np.linalg.norm(arm, axis=1, keepdims=True), 1e-6))
            for arm in (curve - before, after - beyond)
        )
        curve = np.stack([curve, (curve + after) / 2 + bulge / 16], axis=1).reshape(-1, 2)
    # Dots sit on a region's last pixels or on its very edge; a quarter pixel splits the difference.
    tangent = (np.roll(curve, -1, axis=0) - np.roll(curve, 1, axis=0)) @ [1, 1j]
    outward = -0.25j * np.exp(1j * np.angle(tangent)) * np.sign(_area(curve))
    return polygon2mask(shape, curve + np.column_stack([outward.real, outward.imag]))


def _along_border(loop: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Where the outline leaves the image, lead the loop along the border, not from last dot to last dot."""
    lengths = np.hypot(*(np.roll(loop, -1, axis=0) - loop).T)
    step = np.median(lengths)
    for index in np.flatnonzero(lengths > MAX_GAP * step)[::-1]:
        ends = loop[[index, (index + 1) % len(loop)]]
        margins = np.hstack([ends, np.array(shape) - 1 - ends]).max(axis=0)
        side = margins.argmin()
        if margins[side] <= step + 2:
            ends[:, side % 2] = -0.5 if side < 2 else shape[side % 2] - 0.5
            loop = np.insert(loop, index + 1, ends, axis=0)
    return loop


def _area(loop: np.ndarray) -> float:
    after = np.roll(loop, -1, axis=0)
    return float((loop[:, 0] * after[:, 1] - loop[:, 1] * after[:, 0]).sum() / 2)


def _gaps(start: np.ndarray, end: np.ndarray, spacing: np.ndarray, chain: Chain) -> np.ndarray:
    """The length of each step, less the part on which no dot could be seen."""
    length = np.hypot(*(end - start).T)
    samples = np.linspace(start, end, 12)[1:-1].reshape(-1, 2)
    values = chain.plane.around(samples, RADII <= 1).max(axis=1).reshape(10, -1)
    seen = 1 - 0.85 * (values >= chain.level - 35).mean(axis=0) * (not chain.coloured)
    last = np.array(chain.plane.values.shape) - 1
    margins = np.maximum(np.hstack([start, last - start]), np.hstack([end, last - end]))
    on_border = margins.min(axis=1) <= spacing + 2
    return np.minimum(length, np.maximum(np.where(on_border, 0, length * seen), 1.4 * spacing))


def _enclosed(mesh: Delaunay, chain: Chain, spacing: np.ndarray, loose: np.ndarray) -> np.ndarray:
    """Flood the triangles through their widest edges first, and mark those that the outside cannot reach.

    A basin holds if its last opening is short enough to be a step of the outline, and it is clearly wider
    than that opening. The narrow spaces between dots do not hold, so concave stretches keep their shape.
    """
    outside = len(mesh.simplices)
    left, corner = np.nonzero(mesh.neighbors < np.arange(outside)[:, None])
    right = mesh.neighbors[left, corner] % (outside + 1)
    start, end = (mesh.simplices[left, (corner + k) % 3] for k in (1, 2))
    step = np.maximum(spacing[start], spacing[end]).clip(min=_MIN_STEP)
    length = np.hypot(*(chain.points[start] - chain.points[end]).T)
    gap = _gaps(chain.points[start], chain.points[end], step, chain)
    gap = np.where(right == outside, gap, np.maximum(gap, length / 6))
    longest = max(MAX_GAP, _SLIGHT * len(chain.points)) * step
    # A long step between dots that already have both their neighbours is the mouth of a bay.
    wall = (
        (length <= 1.5 * step)
        | ((length <= MAX_GAP * step) & (loose[start] | loose[end]))
        | ((gap <= longest) & loose[start] & loose[end])
        | ((gap <= 1.5 * step) & (length <= 8 * step) & chain.solid)
    )
    gap = np.where(wall, gap, length)

    parent, width = list(range(outside + 1)), [0.0] * outside + [np.inf]

    def root(node: int) -> int:
        while parent[node] != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for edge in np.lexsort((-gap, wall)):
        narrow, wide = sorted((root(left[edge]), root(right[edge])), key=width.__getitem__)
        if not wall[edge] or width[narrow] < 1.25 * max(gap[edge], step[edge]):
            parent[narrow] = wide
            width[wide] = max(width[wide], gap[edge])
    return np.array([root(triangle) != outside for triangle in range(outside)])


def _boundaries(mesh: Delaunay, inside: np.ndarray) -> list[list[int]]:
    """The outer boundaries of the marked triangles, as indices of points."""
    following: dict[int, list[int]] = {}
    for triangle, corner in np.argwhere(inside[:, None] & ~np.append(inside, False)[mesh.neighbors]):
        start, end = np.roll(mesh.simplices[triangle], -corner)[1:]
        following.setdefault(start, []).append(end)
    loops = []
    for first in following:
        path = [first]
        while following[path[-1]]:
            point = following[path[-1]].pop()
            if point in path:
                loops.append(path[path.index(point) :])
                del path[path.index(point) :]
            path.append(point)
    return [loop for loop in loops if _area(mesh.points[loop]) > 0]


def _take_in(loop: list[int], points: np.ndarray, spacing: np.ndarray) -> list[int]:
    """Add the dots of spikes and notches narrower than the spacing, which the flood passes over."""
    step = np.median(spacing[loop])
    places = points @ [1, 1j]
    spare = np.setdiff1d(np.flatnonzero(spacing > 0.6 * step), loop)
    while len(spare):
        near = np.abs(places[spare, None] - places[loop])
        far = np.roll(near, -1, axis=1)
        detour = near + far - np.abs(places[loop] - np.roll(places[loop], -1))
        detour[np.maximum(near, far) > 1.6 * step] = np.inf
        dot, edge = np.unravel_index(detour.argmin(), detour.shape)
        if detour[dot, edge] > 1.5 * step:
            break
        loop.insert(int(edge) + 1, int(spare[dot]))
        spare = np.delete(spare, dot)
    return loop


def _is_closed(loop: np.ndarray, chain: Chain) -> bool:
    """Whether the steps are even, and the bridged ones are a small part of the way round."""
    after = np.roll(loop, -1, axis=0)
    lengths = np.hypot(*(after - loop).T)
    step = max(np.median(lengths), _MIN_STEP)
    gaps = _gaps(loop, after, np.full(len(loop), step), chain)
    longest = max(1.8 * step, min((MAX_GAP + 0.6) * step, 0.18 * lengths.sum()), _SLIGHT * lengths.sum())
    bridged = gaps[gaps > 1.8 * step].sum()
    return bool(gaps.max() <= longest and bridged <= 0.5 * lengths.sum() and _area(loop) >= 60)
