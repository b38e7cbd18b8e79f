"""Text, calipers and pictograms that a scanner has burned into the image."""

import math

import numpy as np
from scipy import ndimage

from sonocad.screen.colour import find_coloured_ink, find_flow
from sonocad.screen.filters import (
    Window,
    above,
    bounds,
    cluster_sizes,
    clusters,
    connected_to,
    dilate,
    erode,
    pad,
    quantile,
    top_hat,
)
from sonocad.screen.scan_area import as_bytes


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
    allowed = np.ones(bright.shape, bool)
    coloured = bright - pale > 80
    if coloured.any():
        solid = dilate(erode(coloured, 5, 5), 12, 12)  # flow of one hue is thicker than ink
        allowed = ~(find_flow(pixels, reach=40) | solid) | (pale > 190)
    marks, specks = np.zeros((2, *bright.shape), bool)
    for plane in (bright, ~pale):  # the second shows dark ink, and coloured ink on bright tissue
        narrow, wide = _strokes(plane)
        contrast = np.maximum(erode(narrow, 2, 0), erode(wide, 4, 0))
        threshold = int(min(max(3.5 * _clutter(contrast, plane), 36), 110))
        seeds = contrast > threshold
        crossings = _crossings(narrow) > threshold * 3 // 4
        if crossings.any():
            seeds |= dilate(crossings, 3, 3)
        seeds &= allowed
        if seeds.any() and marks.any():
            seeds &= ~dilate(marks, 4, 4)
        seeds[:, :4] = seeds[:, -4:] = False  # a crop often leaves a sliver of the screen
        if not seeds.any():
            continue
        # Anatomy climbs to its peak over several pixels, and ink in one or two.
        steep = top_hat(plane, 0, 6) // 3 * 2
        seeds &= np.maximum(contrast, narrow) >= steep
        found = np.zeros_like(marks)
        for window in clusters(seeds, rows=24, columns=24):
            found[window] |= _ink(plane[window], seeds[window], narrow[window]) & allowed[window]
        for window in clusters(found, rows=0, columns=10):
            _add_backing(found, bright, window)
        marks |= found
        if plane is bright and found.any():
            specks = _specks(plane, narrow, steep, found, threshold) & allowed
    return dilate(marks, 2, 2) | specks


def _specks(plane: np.ndarray, narrow: np.ndarray, steep: np.ndarray, found: np.ndarray, threshold: int) -> np.ndarray:
    """The dots of measuring lines, and calipers on bright tissue, which only the marks already found give away.

    They are sharp specks that come in company, and either lie between those marks or have exactly their level.
    """
    level, between = quantile(plane[found], 0.75), bounds(found, margin=10)
    specks = (plane >= max(0, math.ceil(level - 3))) & (plane <= min(255, math.floor(level + 3)))
    specks &= (narrow > 15) & (narrow >= steep)
    specks[between] |= narrow[between] > threshold
    if np.count_nonzero(specks) < 5:
        return np.zeros_like(specks)
    near = specks[bounds(specks)]
    near[near.copy()] = cluster_sizes(near, reach=6) >= 5
    return dilate(specks, 1, 1)


def paint_out_marks(image: np.ndarray, *, by_colour: bool = True) -> np.ndarray:
    """A copy of a (channel, row, column) image, with what `find_marks` and `find_coloured_ink` find filled in."""
    painted, pixels = np.array(image), as_bytes(image)
    marks = find_marks(pixels)
    if by_colour:
        marks |= dilate(find_coloured_ink(pixels) > 0, 2, 2)
    for window in clusters(marks, rows=12, columns=12):
        _fill(painted[:, window[0], window[1]], marks[window])
    return painted


def _strokes(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the contrast of what is bright and sharp on its left and right, up to 4 pixels across and up to 9."""
    padded = pad(plane, 0, 1)
    left, right = padded[:, :-2], padded[:, 2:]
    rise, fall = above(right, left), above(left, right)
    contrasts = []
    for reach, further, thickest in (2, 2, 3), (5, 3, 5):
        rise, fall = dilate(rise, 0, further), dilate(fall, 0, further)
        sides = np.minimum(pad(rise, 0, reach)[:, : -2 * reach], pad(fall, 0, reach)[:, 2 * reach :])
        contrasts.append(np.minimum(sides, top_hat(plane, 0, thickest), out=sides))
    return contrasts[0], contrasts[1]


def _clutter(contrast: np.ndarray, plane: np.ndarray) -> float:
    """Return the contrast that tissue reaches by itself: the upper quartile of the peaks of its tiles."""
    here, beside, below = (
        pixels.astype(np.int16) for pixels in (plane[:-1:4, :-1:4], plane[:-1:4, 1::4], plane[1::4, :-1:4])
    )
    across, down = (np.minimum(np.abs(here - other), 20) for other in (beside, below))
    share = ndimage.uniform_filter1d((across + down > 0).astype(np.float32), 5, axis=0)[::4]
    textured = ndimage.uniform_filter1d(share, 5)[:, ::4] > 0.7
    if not textured.any():
        return 0
    peaks = dilate(dilate(contrast, 8, 0)[:-1:16], 0, 8)[:, :-1:16][textured]
    # An image with no sideways blur, such as MR, has a few sharp structures of its own.
    return max(quantile(peaks, 0.75), 28 if across.sum() > 0.74 * down.sum() else 0)


def _crossings(contrast: np.ndarray) -> np.ndarray:
    """Return the contrast of the four arms of an x."""
    height, width = contrast.shape
    wide = pad(dilate(contrast, 0, 1), 4, 4)
    arms = wide[4:-4, 4:-4].copy()
    for step in 0, 1, 2, 3, 5, 6, 7, 8:
        for column in step, 8 - step:
            np.minimum(arms, wide[step : step + height, column : column + width], out=arms)
    padded = pad(contrast, 4, 0)
    return above(arms, np.maximum(padded[:-8], padded[8:]))


def _ink(plane: np.ndarray, seeds: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Grow seeds into whole glyphs."""
    # The gaps between letters of the opposite shade are stems too, but do not stand out from the ground.
    ground = np.uint8(quantile(plane[dilate(seeds, 8, 8)], 0.5))
    seeds = seeds & (above(plane, ground) > np.maximum(contrast // 2, 24))
    if not seeds.any():
        return seeds
    height = top_hat(plane, 6, 6)
    full = above(dilate(plane * seeds, 24, 24), plane - height)
    edge = dilate(plane, 1, 1) - erode(plane, 1, 1)
    sharp = edge > np.maximum(full // 5 * 3, dilate(contrast * seeds, 24, 24) // 2)
    ink = (full > 20) & (height > full // 5 * 2) & dilate(sharp, 2, 2) | seeds
    return connected_to(dilate(seeds, 4, 16), ink, diagonally=True)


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
