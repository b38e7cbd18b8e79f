"""The picture that may be passed around."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import ndimage

from sonocad.screen.marks import Window, clusters, clutter, flow, spread, strokes, upright
from sonocad.screen.scan_area import as_bytes, find_scan_area

_GRID = 48  # columns; the ends of a blank say no more than this about a line's length
_TALLEST = 48  # rows; a longer stem is a ruler, a Doppler box or a scalp
_LONGEST = 1280  # pixels; a larger screen may have larger letters than are sought, so it is also searched shrunken


def redact(image: np.ndarray, *, region: tuple[int, int, int, int] | None = None) -> np.ndarray:
    """Black out the screen around the scan, and the lines of text on it.

    Text is a row of stems: thin, sharp, nearly upright strokes, which the beam's blur denies to tissue.
    Each line is hidden by one rectangle that reaches well past its ends and is rounded out to a coarse
    grid, so that neither letters nor the lengths of words show. In doubt, tissue is lost rather than
    text kept. It does not read, and is no guarantee: look at pictures before publishing them.

    Args:
        image: (channel, row, column), with 1 or 3 channels on a 0-255 scale.
        region: ``x0, y0, x1, y1``, end excluded, outside which everything is black: DICOM's region box.

    Returns:
        A new uint8 image of the same shape.
    """
    pixels = as_bytes(image)
    keep = find_scan_area(pixels)
    if region is not None:
        x0, y0, x1, y1 = (max(0, int(value)) for value in region)
        keep[:y0] = keep[y1:] = keep[:, :x0] = keep[:, x1:] = False
    if (step := math.ceil(max(keep.shape) / _LONGEST)) > 1:
        small = np.stack([np.asarray(Image.fromarray(plane).reduce(step)) for plane in pixels])
        shown = keep[::step, ::step]
        text = (shown & ~_without_text(small, shown)).repeat(step, 0).repeat(step, 1)
        return pixels * (_without_text(pixels, keep) & ~text[: keep.shape[0], : keep.shape[1]])
    return pixels * _without_text(pixels, keep)


def _without_text(pixels: np.ndarray, area: np.ndarray) -> np.ndarray:
    keep = area.copy()
    # Lines are sought on the whole screen, since a name may reach into the scan by one letter.
    shown = spread(keep, 3, 3)
    bright, pale = pixels.max(axis=0), pixels.min(axis=0)
    planes = [bright, ~pale]
    if (bright - pale).max() > 40:  # one colour on another may differ in neither
        planes += [pixels[1], ~pixels[1]]
    allowed = ~flow(pixels, reach=16) | (pale > 170)
    for plane in planes:
        for blank in _blanks(plane, allowed, shown):
            keep[blank] = False
    # On their side, the layers of skin and fascia are stems too. So such text must be near white, and one line wide.
    for columns, rows in _blanks(np.ascontiguousarray(bright.T), bright.T >= 235, keep.T.copy(), floor=70):
        if columns.stop - columns.start <= 64:
            keep[rows, columns] = False
    for blank in _coloured_words((bright - pale > 30) & allowed & shown):
        keep[blank] = False
    return keep


def _blanks(plane: np.ndarray, allowed: np.ndarray, shown: np.ndarray, *, floor: int = 21) -> Iterator[Window]:
    """Yield a rectangle for each line of bright text in a plane that touches what is shown."""
    narrow = strokes(plane, width=4)
    small = upright(narrow, run=4)  # the dots of a measuring line are shorter
    large = np.maximum(upright(narrow, run=5), upright(strokes(plane, width=10), run=8))
    for slant in (-0.4, 0.4):
        np.maximum(large, upright(narrow, run=6, slant=slant), out=large)
    # Each size of letter has its own threshold, since speckle fakes short stems more easily.
    for contrast, gap in ((small, 8), (large, 22)):
        threshold = max(floor, min(int(1.9 * clutter(contrast, plane)), 55))
        contrast *= allowed
        stems = contrast > threshold
        if not stems.any():
            continue
        stems &= ~spread(spread(spread(stems, 0, 1), _TALLEST // 2, 0, op=np.minimum), _TALLEST // 2, 1)
        for window in clusters(stems, rows=1, columns=gap):
            line = stems[window]
            count = _runs(spread(line, 2, 0)).max()
            if count < 3 or not (line & shown[window]).any():
                continue
            # The gaps in text of the opposite shade are stems too, but do not stand out from the ground.
            if np.percentile(plane[window][line], 75) < np.median(plane[window]) + threshold / 2:
                continue
            strong = np.percentile(contrast[window][line], 75) > 1.5 * threshold
            count = _runs(spread(line & ~_calipers(plane[window], line, threshold), 2, 0)).max()
            if count >= (3 if strong else 4):
                whole = count >= 5 or not strong
                yield _blank(line & shown[window], window, contrast, threshold, whole=whole)


def _coloured_words(coloured: np.ndarray) -> Iterator[Window]:
    """Yield a rectangle for each small, wide patch of colour, as JPEG smears the stems of such text."""
    if coloured.mean() > 0.1:  # a tinted scan
        return
    for rows, columns in clusters(coloured, rows=0, columns=6):
        size = rows.stop - rows.start
        if 5 <= size <= 18 and columns.stop - columns.start - 12 >= 2 * size:
            yield _padded(rows.start, rows.stop, columns.start, columns.stop, reach=size, grid=_GRID)


def _runs(mask: np.ndarray) -> np.ndarray:
    """Count the separate stems that each row crosses."""
    return (mask[:, 1:] & ~mask[:, :-1]).sum(axis=1) + mask[:, 0]


def _calipers(plane: np.ndarray, stems: np.ndarray, threshold: int) -> np.ndarray:
    """Return the uprights of + signs. Around a small lesion they would pass for a line, and hide it."""
    ink = plane > spread(plane * stems, 5, 5) - threshold / 2
    ink[[0, -1]] = False
    crossed = spread(ink, 4, 0, op=np.minimum) & spread(ink, 0, 4, op=np.minimum) & spread(stems, 5, 0)
    return spread(crossed, 12, 3)


def _blank(line: np.ndarray, window: Window, contrast: np.ndarray, threshold: int, *, whole: bool) -> Window:
    """Return the rectangle over a line. A ``whole`` one is followed into tissue where its ink is faint."""
    rows, columns = np.nonzero(line)
    y0, y1 = window[0].start + rows.min(), window[0].start + rows.max() + 1
    x0, x1 = window[1].start + columns.min(), window[1].start + columns.max() + 1
    size = min(y1 - y0, 36) + 5
    reach, grid = size, 8
    if whole:
        faint = contrast[y0:y1].max(axis=0) > 0.65 * threshold
        faint[x0:x1] = True
        labels = ndimage.label(ndimage.maximum_filter1d(faint, 4 * size + 1))[0]
        x0, x1 = np.flatnonzero(labels == labels[x0])[[0, -1]]
        reach, grid = size // 2, _GRID
    return _padded(y0, y1, x0, x1, reach=reach, grid=grid)


def _padded(y0: int, y1: int, x0: int, x1: int, *, reach: int, grid: int) -> Window:
    """Widen a line by ``reach`` columns, and then out to multiples of ``grid``."""
    margin = 6 + min(y1 - y0, 36) // 3  # accents, ascenders and descenders, beyond the stems that were found
    return (
        slice(max(0, y0 - margin), y1 + margin),
        slice(max(0, (x0 - reach) // grid * grid), -(-(x1 + reach) // grid) * grid),
    )
