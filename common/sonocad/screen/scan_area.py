"""The part of a scanner's screen that holds the scan."""

from functools import reduce

import numpy as np
from scipy import ndimage

from sonocad.errors import ImageError
from sonocad.screen.filters import connected_to, dilate, erode, pad

_GRID = 160  # cells along the longer side
_ECHO = 14  # grey levels above the screen from which a cell is surely lit
_TRACE = 2  # a far edge this dim is where the echoes die out, and not where the field ends


def find_scan_area(image: np.ndarray) -> np.ndarray:
    """Return a (row, column) mask of the scan, without the header, rulers, grey bar, traces and side text.

    The image is cut into small cells. A cell is tissue if it has texture and none of its pixels has the
    screen's own level, which shows between letters. An opening drops what is thin, and the large pieces
    that remain are the scan. Every probe's field is convex or nearly so, so their convex hull brings back
    shadows and anechoic lesions. A field as wide at the skin as anywhere is completed to a rectangle, which
    is extended through the dark wherever it fades out instead of ending at an edge; any other field is
    completed by its symmetry about the probe's axis.

    Args:
        image: (channel, row, column), with 1 or 3 channels on a 0-255 scale.

    Returns:
        The mask. It is all True if no scan can be told from a screen, as in a blank image.
    """
    cells, step = _scan_cells(image)
    mask = cells.repeat(step, axis=0).repeat(step, axis=1)
    return np.ascontiguousarray(mask[: image.shape[1], : image.shape[2]])


def scan_box(image: np.ndarray) -> tuple[int, int, int, int]:
    """Return the bounding box of :func:`find_scan_area` as ``x0, y0, x1, y1``, end excluded."""
    cells, step = _scan_cells(image)
    x0, y0, x1, y1 = _bounds(cells)
    return x0 * step, y0 * step, min(x1 * step, image.shape[2]), min(y1 * step, image.shape[1])


def as_bytes(image: np.ndarray) -> np.ndarray:
    """Return a (channel, row, column) image on a 0-255 scale as uint8, without a copy if it is that."""
    array = np.asarray(image)
    if array.ndim != 3 or array.shape[0] not in (1, 3) or not array.size:
        raise ImageError(
            f"Expected a (channel, row, column) image with 1 or 3 channels, but got the shape {array.shape}."
        )
    if array.dtype == np.uint8:
        return array
    with np.errstate(invalid="ignore"):
        whole = array.astype(np.uint8)
    if np.array_equal(whole, array):
        return whole
    return np.rint(np.fmin(np.fmax(array, 0), 255)).astype(np.uint8)  # fmax also takes NaN to 0


def _scan_cells(image: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the scan area on a coarse grid, and the side of a cell in pixels."""
    grey = as_bytes(image).max(axis=0)
    step = max(2, round(max(grey.shape) / _GRID))
    if grey.shape[0] % step or grey.shape[1] % step:
        grey = np.pad(grey, [(0, -size % step) for size in grey.shape], mode="edge")
    low, high = _by_cell(grey, step, np.minimum, np.uint8), _by_cell(grey, step, np.maximum, np.uint8)
    mean = _by_cell(grey, step, np.add, np.float32) / np.float32(step**2)

    flat = high - low <= 1
    screen = _screen_level(low, flat)
    band = _bands(mean, flat, screen)
    # A screen may be grey, and then tissue can be darker than it.
    lit = np.maximum(low.astype(np.int16) - screen, screen - high.astype(np.int16)) * ~band[:, None]
    panel = dilate(high, 1, 1) - erode(low, 1, 1) <= 1
    core = _large_pieces((lit > _ECHO) & ~(panel & (low < 250)))
    if not core.any():
        core = _large_pieces((lit > 1) & ~panel)
    if not core.any():
        return np.ones_like(core), step

    # From the sure tissue, spread into the dim tissue. Graphics are bright with the screen showing through.
    offset = np.abs(mean - screen)
    graphics = (lit <= _ECHO / 2) & (high - low > 100)
    dim = (offset > _noise(core, offset, band) + 0.5) & ~dilate(graphics, 1, 1)
    votes = pad(dim.view(np.uint8), 1, 1)
    votes = votes[:-2] + votes[1:-1] + votes[2:]
    dim = (votes[:, :-2] + votes[:, 1:-1] + votes[:, 2:] > 4) & ~band[:, None]
    tissue = connected_to(core, _opened(dim) | core)
    area = _hull(tissue)
    if _is_rectangle(area):
        return _whole_rectangle(area, offset, band), step
    area = _hull(ndimage.binary_dilation(tissue, iterations=4, mask=lit > _ECHO))  # the opening blunts corners
    return _whole_fan(area, offset, band, graphics & ~dilate(lit > _ECHO, 1, 1)), step


def _by_cell(grey: np.ndarray, step: int, combine: np.ufunc, dtype: type) -> np.ndarray:
    strips = combine.reduce(grey.reshape(-1, step, grey.shape[1]), axis=1, dtype=dtype)
    return reduce(combine, (strips[:, column::step] for column in range(step)))


def _noise(core: np.ndarray, offset: np.ndarray, band: np.ndarray) -> float:
    """Return the level to stay above, from what lies around a rounded top: in MR, the noise of the air."""
    area = _hull(core)
    _, top, _, bottom = _bounds(area)
    around = dilate(area, 10, 10) & ~dilate(area, 4, 4) & ~band[:, None]
    around[top + (bottom - top) // 6 :] = False
    if _is_rectangle(area) or not around.any():
        return 0
    return min(2.5 * float(np.median(offset[around])), _ECHO)


def _screen_level(level: np.ndarray, flat: np.ndarray) -> int:
    """Return the commonest level of the flat cells along the frame, or black if they are few."""
    frame = flat.copy()
    frame[2:-2, 2:-2] = False
    counts = np.bincount(level[frame], minlength=256)
    counts[:_ECHO] *= 3  # a header and a footer may hold more of the frame than a black screen does
    return int(counts.argmax()) if counts.max() > 2 * max(level.shape) else 0


def _bands(mean: np.ndarray, flat: np.ndarray, screen: int) -> np.ndarray:
    """Return the rows of headers and footers: those painted from side to side in one level."""
    level = _row_medians(mean)
    even = (flat & (np.abs(mean - level[:, None]) <= 1)).mean(axis=1)
    painted = (even > 0.4) & (np.abs(level - screen) > _ECHO)
    # Rows that are full of text show little paint, but lie next to or between rows that do.
    if painted.any():
        paint = level[ndimage.distance_transform_edt(~painted, return_indices=True)[1][0]]
        glimpsed = (flat & (np.abs(mean - paint[:, None]) <= 2)).mean(axis=1) > 0.12
        painted = ndimage.binary_propagation(painted, mask=painted | glimpsed)
    reach = max(3, len(level) // 12) // 2
    return erode(dilate(painted[None], 0, reach), 0, reach)[0]


def _opened(cells: np.ndarray) -> np.ndarray:
    """Drop whatever is as thin as a line of text or a grey bar."""
    reach = max(3, max(cells.shape) // 26) // 2
    inner = np.zeros_like(cells)
    inner[reach:-reach, reach:-reach] = erode(cells, reach, reach)[reach:-reach, reach:-reach]
    return dilate(inner, reach, reach)


def _large_pieces(cells: np.ndarray) -> np.ndarray:
    """Keep the largest thick piece, and those that can rival it, like the other half of a split screen."""
    thick = _opened(cells)
    labels, count = ndimage.label(thick)
    if count == 1:
        return thick & (np.count_nonzero(thick) >= cells.size / 200)
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    if not count or sizes.max() < cells.size / 200:
        return np.zeros_like(cells)
    return (sizes >= 0.15 * sizes.max()).take(labels)


def _hull(cells: np.ndarray) -> np.ndarray:
    """Return the convex hull, as the span between the envelopes of the rows' two ends."""
    rows = np.flatnonzero(cells.any(axis=1))
    span = np.arange(rows[0], rows[-1] + 1)
    hull = np.zeros_like(cells)
    filled = hull[rows[0] : rows[-1] + 1]
    filled[:] = True
    for flip in (1, -1):
        chain: list[tuple[int, int]] = []
        ends = cells[rows, ::flip].argmax(axis=1)
        # A corner of the hull lies further out than all rows above it, or than all rows below it.
        outer = np.ones(len(rows), bool)
        outer[1:-1] = ends[1:-1] < np.maximum(
            np.minimum.accumulate(ends)[:-2], np.minimum.accumulate(ends[::-1])[-3::-1]
        )
        for y, x in zip(rows[outer].tolist(), ends[outer].tolist(), strict=True):
            while len(chain) > 1:
                (ya, xa), (yb, xb) = chain[-2:]
                if (xb - xa) * (y - ya) < (x - xa) * (yb - ya):
                    break
                chain.pop()
            chain.append((y, x))
        start = np.ceil(np.interp(span, *np.transpose(chain)) - 0.5).astype(np.int16)
        filled &= np.arange(cells.shape[1], dtype=np.int16)[::flip].copy() >= start[:, None]
    return hull


def _is_rectangle(area: np.ndarray) -> bool:
    """Tell whether a field is about as wide at the skin as anywhere."""
    x0, y0, x1, y1 = _bounds(area)
    return bool(area[y0 : y0 + max(2, (y1 - y0) // 12)].any(axis=0).sum() >= 0.85 * (x1 - x0))


def _whole_rectangle(area: np.ndarray, offset: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Give a linear probe's field its corners, and the parts that are too dark to be seen."""
    x0, y0, x1, y1 = _bounds(area)
    inside = offset[y0:y1, x0:x1]
    x0, x1 = x0 + _halo(inside.T), x1 - _halo(inside.T[::-1])
    y0, y1 = y0 + _halo(inside), y1 - _halo(inside[::-1])

    # With nothing above the skin the screen has been cropped away, and text further down is on the scan.
    cropped = y0 <= 0.06 * len(area) and not band[:y0].any()
    if np.median(offset[max(y0, y1 - 3) : y1, x0:x1]) < (_ECHO if cropped else _TRACE):
        y1 = _next(band if cropped else band | (offset[:, x0:x1] > _ECHO).any(axis=1), y1)
    if cropped:
        # Without skin contact, a side of the field is dark from the top down.
        empty = offset[y0 + 2 :].max(axis=0, initial=0) < 3 * _ECHO
        if np.median(offset[y0:y1, x0]) < _ECHO and empty[: max(0, x0 - 1)].all():
            x0 = 0
        if np.median(offset[y0:y1, x1 - 1]) < _ECHO and empty[x1 + 1 :].all():
            x1 = len(empty)
    area = np.zeros_like(area)
    area[y0:y1, x0:x1] = True
    return area


def _whole_fan(area: np.ndarray, offset: np.ndarray, band: np.ndarray, graphics: np.ndarray) -> np.ndarray:
    """Give a sector, convex or trapezoid field the corner that a shadow hides, and its faded depths."""
    x0, y0, x1, y1 = _bounds(area)
    near = slice(y0, y0 + max(1, (y1 - y0) // 3))
    columns = np.arange(area.shape[1])
    opposite = round(2 * np.nonzero(area[near])[1].mean()) - columns
    mirrored = area.take(opposite, axis=1, mode="clip") & (opposite >= 0) & (opposite < len(columns))
    whole = _hull(area | mirrored)
    if whole[near].sum() < 1.1 * area[near].sum() and not (graphics & whole & ~area).any():
        area = whole
    far = area & ~np.pad(area[3:], ((0, min(3, len(area))), (0, 0)))
    if np.median(offset[far]) < _TRACE:
        stop = _next(band | (offset[:, x0:x1] > _ECHO).any(axis=1), y1)
        below = np.logical_or.accumulate(area[:stop], axis=0) & ~area[:stop]
        blocked = below & dilate(graphics[:stop], 2, 2)
        area[:stop] |= below & ~np.logical_or.accumulate(blocked, axis=0)
    return area


def _halo(cells: np.ndarray) -> int:
    """Count the first rows that only JPEG ringing has lit, next to a sharp edge."""
    profile = _row_medians(cells[:3])
    return int((profile >= profile.max() / 6).argmax()) if len(cells) > 6 else 0


def _row_medians(cells: np.ndarray) -> np.ndarray:
    ordered = np.sort(cells, axis=1)  # several times faster than np.median
    return (ordered[:, ordered.shape[1] // 2] + ordered[:, (ordered.shape[1] - 1) // 2]) / 2


def _next(rows: np.ndarray, start: int) -> int:
    """Return the first true row from ``start`` on, or the end."""
    return start + int(np.append(rows[start:], True).argmax())


def _bounds(cells: np.ndarray) -> tuple[int, int, int, int]:
    rows, columns = np.flatnonzero(cells.any(axis=1)), np.flatnonzero(cells.any(axis=0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
