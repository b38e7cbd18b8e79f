"""The region that a viewer sends, as a case's `roi` and `frame`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sonocad.cohort import Box, Case
from sonocad.errors import Refusal
from sonocad.images import read_header
from sonocad.transforms.window import widen

MARGIN = 0.2
"""The space around a lesion's box, as a share of its size. A region dragged by hand has about this much."""
_AROUND_ONE_POINT = 1 / 3
_LEAST_ASPECT = 0.75


def with_region(case: Case, request: Mapping[str, Any], *, volumes: bool) -> Case:
    """Give the case the request's box, or else a box around its points. Without either, it keeps its own region.

    With `volumes`, a viewer shows a volume whole, so the region's depth says on which slice it lies.
    """
    box, points = request.get("box") or request.get("roi"), request.get("foreground")
    if not (box or points):
        return case
    header = read_header(case.image)
    if box:
        corners = _numbers(box, "`box` or `roi` is x0 y0 x1 y1 or, as 3D Slicer sends it, x0 x1 y0 y1 z0 z1.")
        corners = corners.reshape(3, 2).T if corners.size == 6 else corners.reshape(2, 2)
        roi = widen(np.sort(corners[:, :2], axis=0).ravel().round().tolist(), header.shape, margin=(0, 0))
    else:
        corners = _numbers(points, "`foreground` is a list of points, each x y or x y z.", points=True)
        roi = _around(corners[:, :2], header.shape)
    if roi[0] >= roi[2] or roi[1] >= roi[3]:
        rows, columns = header.shape
        raise Refusal(f"The region covers nothing of {case.name}, which is {columns} wide and {rows} high.")
    if volumes and header.kind == "volume" and corners.shape[1] == 3:
        return replace(case, roi=roi, frame=round(corners[:, 2].mean()))
    return replace(case, roi=roi)


def with_clicks(case: Case, request: Mapping[str, Any]) -> Case:
    """Give the case the request's `clicks`, which keep their order, and its `foreground` and `background` points."""
    clicks = []
    if request.get("clicks"):
        points = _numbers(request["clicks"], "`clicks` is a list of x y, then 1 to add or 0 to remove.", points=True)
        clicks += [(int(x), int(y), all(adds)) for x, y, *adds in points.round().tolist()]
    for name in "foreground", "background":
        if request.get(name):
            points = _numbers(request[name], f"`{name}` is a list of points, each x y or x y z.", points=True)
            clicks += [(int(x), int(y), name == "foreground") for x, y in points[:, :2].round()]
    return replace(case, clicks=tuple(clicks))


def with_margin(box: Box, shape: tuple[int, int]) -> Box:
    return widen(box, shape, margin=(MARGIN, MARGIN))


def _around(points: np.ndarray, shape: tuple[int, int]) -> Box:
    """Make a region from clicks. One point marks the middle of a lesion, and several mark its edge."""
    start, end = points.min(0), points.max(0) + 1
    across = (end - start).max()  # Two points may give the diameter in one direction only.
    side = across * _LEAST_ASPECT * (1 + 2 * MARGIN) if across > 1 else min(shape) * _AROUND_ONE_POINT
    return widen([*start, *end], shape, margin=(MARGIN, MARGIN), least=(side, side))


def _numbers(given: Any, form: str, *, points: bool = False) -> np.ndarray:
    try:
        numbers = np.array(given, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    fits = numbers.ndim == 2 and numbers.shape[1] in (2, 3) if points else numbers.shape in ((4,), (6,))
    if not (fits and (np.abs(numbers) < 1e6).all()):
        raise Refusal(f"The region {str(given)[:80]} cannot be read. {form}")
    return numbers
