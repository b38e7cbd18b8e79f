"""Text, calipers and pictograms that a scanner has burned into the image."""

import numpy as np
from scipy import ndimage

from sonocad.screen.scan_area import as_bytes

Window = tuple[slice, slice]


def find_marks(image: np.ndarray) -> np.ndarray:
    """Return a (row, column) mask of burned-in text, calipers, measuring lines and body markers.

    The beam blurs every echo sideways, so tissue has no thin, upright strokes with two sharp edges, while
    nearly every glyph has one. Such stems, and the crossings of x calipers, give the place and the level
    of the ink. The mask is the thin, sharp structure around them that reaches that level, with a margin
    for anti-aliasing and JPEG ringing, and with its backing box if it has one. Doppler flow is left alone.

    Args:
        image: (channel, row, column), with 1 or 3 channels on a 0-255 scale.
    """
    pixels = as_bytes(image)
    bright, pale = pixels.max(axis=0), pixels.min(axis=0)
    solid = spread(bright - pale > 80, 5, 5, op=np.minimum)  # flow of one hue is thicker than ink
    allowed = ~(flow(pixels, reach=40) | spread(solid, 12, 12)) | (pale > 190)
    marks, specks = np.zeros((2, *bright.shape), bool)
    for plane in (bright, ~pale):  # the second shows dark ink, and coloured ink on bright tissue
        narrow = strokes(plane, width=4)
        contrast = np.maximum(upright(narrow, run=5), upright(strokes(plane, width=9), run=9))
        threshold = int(np.clip(3.5 * clutter(contrast, plane), 36, 110))
        seeds = (contrast > threshold) | (_crossings(narrow) > threshold * 3 // 4)
        seeds &= allowed & ~spread(marks, 4, 4)
        seeds[:, :4] = seeds[:, -4:] = False  # a crop often leaves a sliver of the screen
        if not seeds.any():
            continue
        # Anatomy climbs to its peak over several pixels, and ink in one or two.
        seeds &= np.maximum(contrast, narrow) >= _top_hat(plane, 0, 6) // 3 * 2
        found = np.zeros_like(marks)
        for window in clusters(seeds, rows=24, columns=24):
            found[window] |= _ink(plane[window], seeds[window], narrow[window]) & allowed[window]
        for window in clusters(found, rows=0, columns=10):
            _add_backing(found, bright, window)
        marks |= found
        if plane is bright and found.any():
            specks = _specks(plane, narrow, found, threshold) & allowed
    return spread(marks, 2, 2) | specks


def _specks(plane: np.ndarray, narrow: np.ndarray, found: np.ndarray, threshold: int) -> np.ndarray:
    """The dots of measuring lines, and calipers on bright tissue, which only the marks already found give away.

    They are sharp specks that come in company, and either lie between those marks or have exactly their level.
    """
    (between,) = ndimage.find_objects(spread(found, 10, 10).view(np.uint8))
    level = np.abs(plane - np.percentile(plane[found], 75)) <= 3
    specks = level & (narrow > 15) & (narrow >= _top_hat(plane, 0, 6) // 3 * 2)
    specks[between] |= narrow[between] > threshold
    groups, _ = ndimage.label(spread(specks, 6, 6))
    return spread(specks & (np.bincount(groups[specks], minlength=groups.max() + 1) >= 5)[groups], 1, 1)


def paint_out_marks(image: np.ndarray) -> np.ndarray:
    """A copy of a (channel, row, column) image, with the marks that `find_marks` finds filled in."""
    painted, marks = np.array(image), find_marks(image)
    for window in clusters(marks, rows=12, columns=12):
        _fill(painted[:, window[0], window[1]], marks[window])
    return painted


def strokes(plane: np.ndarray, *, width: int) -> np.ndarray:
    """Return the contrast of what is bright, at most ``width`` across, and sharp on its left and right."""
    left, right = _shift(plane, 0, 1), _shift(plane, 0, -1)
    reach = (width + 1) // 2
    rise = _shift(spread(_above(right, left), 0, reach), 0, reach)
    fall = _shift(spread(_above(left, right), 0, reach), 0, -reach)
    return np.minimum(np.minimum(rise, fall), _top_hat(plane, 0, width // 2 + 1))


def upright(contrast: np.ndarray, *, run: int, slant: float = 0) -> np.ndarray:
    """Return the contrast that holds for ``run`` rows, along a line that moves ``slant`` columns a row."""
    held = contrast.copy()
    for down in range(-(run // 2), run - run // 2):
        if down:
            np.minimum(held, _shift(contrast, down, int(np.floor(slant * down + 0.5))), out=held)
    return held


def clutter(contrast: np.ndarray, plane: np.ndarray) -> float:
    """Return the contrast that tissue reaches by itself: the upper quartile of the peaks of its tiles."""
    here, beside, below = plane[:-1:4, :-1:4], plane[:-1:4, 1::4], plane[1::4, :-1:4]
    across, down = (np.abs(here.astype(np.int16) - other).clip(max=20) for other in (beside, below))
    textured = ndimage.uniform_filter((across + down > 0).astype(np.float32), 5)[::4, ::4] > 0.7
    if not textured.any():
        return 0
    peaks = spread(contrast, 8, 8)[:-1:16, :-1:16][textured]
    # An image with no sideways blur, such as MR, has a few sharp structures of its own.
    return max(float(np.percentile(peaks, 75)), 28 if across.sum() > 0.74 * down.sum() else 0)


def flow(pixels: np.ndarray, *, reach: int) -> np.ndarray:
    """Return the colour within ``reach`` of Doppler flow, which shades from red to yellow or blue to cyan."""
    found = np.zeros(pixels.shape[1:], bool)
    for high, low in ((pixels[0], pixels[-1]), (pixels[-1], pixels[0])):
        chroma = _above(high, low)
        coloured = chroma > 80
        if coloured.any():
            hue = np.zeros_like(chroma)
            hue[coloured] = (255.0 * _above(pixels[1], low)[coloured] / chroma[coloured]).clip(max=255)
            shaded = _above(spread(hue, 2, 2), ~spread(~hue * coloured, 2, 2)) > 130
            shaded &= spread(coloured, 1, 1, op=np.minimum)
            found |= spread(spread(shaded, reach, reach) & (chroma > 30), 5, 5)
    return found


def spread(plane: np.ndarray, rows: int, columns: int, *, op: np.ufunc = np.maximum) -> np.ndarray:
    """Return the maximum (or ``op``) within so many rows and columns, many times faster than SciPy does."""
    for axis, reach in enumerate((rows, columns)):
        done = 0
        while done < reach:
            step = min(done + 1, reach - done)  # longer steps would skip pixels at the frame
            head, tail = ((slice(None),) * axis + (part,) for part in (slice(-step), slice(step, None)))
            source, plane = plane, plane.copy()
            op(plane[head], source[tail], out=plane[head])
            op(plane[tail], source[head], out=plane[tail])
            done += step
    return plane


def clusters(mask: np.ndarray, *, rows: int, columns: int) -> list[Window]:
    """Return a window around each group of pixels that touch once widened by so many rows and columns."""
    windows = []
    used = ndimage.maximum_filter1d(mask.any(axis=1), 2 * rows + 1)
    for (strip,) in ndimage.find_objects(ndimage.label(used)[0]):  # most rows are empty, and labelling is slow
        for down, across in ndimage.find_objects(ndimage.label(spread(mask[strip], rows, columns))[0]):
            windows.append((slice(strip.start + down.start, strip.start + down.stop), across))
    return windows


def _shift(plane: np.ndarray, down: int, right: int) -> np.ndarray:
    """Move a plane, repeating its edges."""
    height, width = plane.shape
    down, right = max(1 - height, min(down, height - 1)), max(1 - width, min(right, width - 1))
    y0, y1, x0, x1 = max(down, 0), height + min(down, 0), max(right, 0), width + min(right, 0)
    moved = np.empty_like(plane)
    moved[y0:y1, x0:x1] = plane[y0 - down : y1 - down, x0 - right : x1 - right]
    if right:
        moved[y0:y1, :x0], moved[y0:y1, x1:] = moved[y0:y1, x0 : x0 + 1], moved[y0:y1, x1 - 1 : x1]
    if down:
        moved[:y0], moved[y1:] = moved[y0], moved[y1 - 1]
    return moved


def _above(plane: np.ndarray, other: np.ndarray | np.uint8) -> np.ndarray:
    """Subtract unsigned values, stopping at zero."""
    return np.maximum(plane, other) - other


def _top_hat(plane: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return how far each pixel stands above whatever is thicker than the window."""
    return _above(plane, spread(spread(plane, rows, columns, op=np.minimum), rows, columns))


def _crossings(contrast: np.ndarray) -> np.ndarray:
    """Return the contrast of the four arms of an x."""
    wide = spread(contrast, 0, 1)
    arms = np.minimum(upright(wide, run=9, slant=1), upright(wide, run=9, slant=-1))
    between = np.maximum(_shift(contrast, 4, 0), _shift(contrast, -4, 0))
    return spread(_above(arms, between), 3, 3)


def _ink(plane: np.ndarray, seeds: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Grow seeds into whole glyphs."""
    # The gaps between letters of the opposite shade are stems too, but do not stand out from the ground.
    ground = np.uint8(np.median(plane[spread(seeds, 8, 8)]))
    seeds = seeds & (_above(plane, ground) > np.maximum(contrast // 2, 24))
    if not seeds.any():
        return seeds
    height = _top_hat(plane, 6, 6)
    full = _above(spread(plane * seeds, 24, 24), plane - height)
    edge = spread(plane, 1, 1) - spread(plane, 1, 1, op=np.minimum)
    sharp = edge > np.maximum(full // 5 * 3, spread(contrast * seeds, 24, 24) // 2)
    ink = (full > 20) & (height > full // 5 * 2) & spread(sharp, 2, 2) | seeds
    labels, count = ndimage.label(ink, np.ones((3, 3)))
    kept = np.zeros(count + 1, bool)
    kept[labels[spread(seeds, 4, 16)]] = True
    return kept[labels] & ink


def _add_backing(marks: np.ndarray, plane: np.ndarray, window: Window) -> None:
    """Mark the box behind a line of text, known by like steps on three sides, or tall ones on two."""
    rows, columns = window
    box = [rows.start, rows.stop, columns.start + 10, columns.stop - 10]
    size = box[1] - box[0]
    if not 5 <= size <= 50 or box[3] - box[2] < 2 * size:
        return
    lines = (plane[:, box[2] : box[3]], plane[rows].T)
    steps = []
    for side, start in enumerate(box):
        outward = lines[side // 2][start - 1 :] if side % 2 else lines[side // 2][start::-1]
        outward = outward[1 : size // 2 + 10].astype(np.int16)
        profile = np.median(outward[2:] - outward[:-2], axis=1) if len(outward) > 2 else np.zeros(1)
        distance = int(np.abs(profile).argmax())
        steps.append(profile[distance])
        if abs(profile[distance]) > 12:
            box[side] += distance + 1 if side % 2 else -distance - 1
    if any((signed > 12).sum() >= 3 or signed[:2].min() > 40 for signed in np.outer((1, -1), steps)):
        marks[max(0, box[0]) : box[1], max(0, box[2]) : box[3]] = True


def _fill(patch: np.ndarray, hole: np.ndarray) -> None:
    """Paint over the hole in a (channel, row, column) patch."""
    if hole.all():
        return
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    plain = patch[:, nearest[0], nearest[1]].astype(np.float32)
    smooth = ndimage.gaussian_filter(plain, (0, 2, 4), truncate=2.5)
    y, x = (2 * nearest[:, hole] - np.nonzero(hole)).clip(0, np.array(hole.shape)[:, None] - 1)
    speckle = (plain - smooth) * np.where(hole, 0.4, 1)  # inside the hole it is mostly seams
    values = (smooth[:, hole] + speckle[:, y, x]).clip(plain.min(), plain.max())
    patch[:, hole] = np.rint(values) if patch.dtype.kind in "iu" else values
