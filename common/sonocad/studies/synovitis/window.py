"""The window of a scan that the grader sees."""

from collections.abc import Sequence

from sonocad.cohort import Box
from sonocad.transforms.window import widen

_LEAST_WINDOW = 0.35
"""Of the scan's width and height. A thin synovium still needs the bones on both sides in view."""


def grading_window(shape: Sequence[int], box: Sequence[float] | None, margin: Sequence[float]) -> Box:
    """Widen `box` by `margin` within a scan of that `shape`. Without a box, the window is the whole scan area."""
    rows, columns = shape[-2:]
    if box is None:
        return 0, 0, columns, rows
    return widen(box, (rows, columns), margin=margin, least=(_LEAST_WINDOW * columns, _LEAST_WINDOW * rows))
