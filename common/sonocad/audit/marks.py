"""Telling apart what a scanner or its operator has added to a scan."""

from typing import Literal

import numpy as np

from sonocad.cohort.case import Box
from sonocad.screen.colour import find_coloured_ink, find_flow
from sonocad.screen.filters import above, bounds, clusters, dilate, erode, pad

Mark = Literal["calipers", "text", "doppler", "split"]

MARKS: dict[Mark, str] = {
    "calipers": "calipers",
    "text": "burned-in text or symbols",
    "doppler": "colour Doppler or its box",
    "split": "a split screen",
}

_LEAST_INK = 120  # pixels: one letter, with the margin that `find_marks` gives it
_PAD = 20
_LOGO_ROWS = 24  # the maker's sign at the skin line may be a solid patch of colour
_BOX_SIDE = 40  # rows; no letter has so long a stem


def name_marks(image: np.ndarray, box: Box, ink: np.ndarray, *, layered: bool) -> frozenset[Mark]:
    """The kinds of mark on a uint8 (channel, row, column) image, given its `scan_box` and its `find_marks`.

    Args:
        layered: As in `Signature`. Where it is not, as in MR, anatomy has sharp strokes and seams of its own.
    """
    x0, y0, x1, y1 = box
    bright = image.max(axis=0)
    found: dict[Mark, bool] = {
        "doppler": _has_flow(image[:, y0 + _LOGO_ROWS : y1, x0:x1])
        or (layered and _has_thin_box(bright[y0:y1, x0:x1])),
        "split": layered and _is_split(bright[y0:y1, x0:x1], ink[y0:y1, x0:x1]),
    }
    ink = _without_logo(ink, box)
    crosses = np.zeros_like(ink)
    crosses[y0:y1, x0:x1] = _coloured_calipers(image[:, y0:y1, x0:x1])
    if np.count_nonzero(ink) >= _LEAST_INK:
        crosses[y0:y1, x0:x1] |= _crosses(bright[y0:y1, x0:x1], ink[y0:y1, x0:x1])
        sides = _box_sides(ink[y0:y1, x0:x1])
        found["doppler"] |= layered and bool(sides.any())
        if crosses.any() or sides.any():
            taken = dilate(crosses, 26, 26)  # calipers bring their numbers
            taken[y0:y1, x0:x1] |= dilate(sides, 12, 12)
            # What is left of measuring lines is thinner than any letter with its margin.
            ink = dilate(erode(ink & ~taken, 5, 3), 5, 3)
        found["text"] = _has_glyph(bright, ink, only_words=not layered)
    found["calipers"] = bool(crosses.any())
    return frozenset(mark for mark, present in found.items() if present)


def _without_logo(ink: np.ndarray, box: Box) -> np.ndarray:
    """Drop the maker's sign for the probe's side. It sits at one end of the skin line in every scan."""
    x0, y0, x1, _ = box
    ink = ink.copy()
    for rows, columns in clusters(ink[: y0 + 80], rows=3, columns=5):
        at_an_end = min(columns.start - x0, x1 - columns.stop) < (x1 - x0) / 5
        if at_an_end and rows.start < y0 + 12 and rows.stop < y0 + 56 and columns.stop - columns.start < 90:
            ink[rows, columns] = False
    return ink


def _coloured_calipers(scan: np.ndarray) -> np.ndarray:
    """Coloured crosses with a hollow centre or, where JPEG has smeared them, two or more patches of their size."""
    strength = find_coloured_ink(scan)
    calipers, count = np.zeros(strength.shape, bool), 0
    if not strength.any():
        return calipers
    at = _Surroundings(scan[1], dilate(strength > 0, 2, 2))
    hollow = np.maximum(
        at.plus(3, 4).min(axis=0) - np.vstack([at.saltire(3), at.around((0, 0))]).max(axis=0),
        at.saltire(4, 5).min(axis=0) - np.vstack([at.plus(4), at.around((0, 0))]).max(axis=0),
    )
    crosses = np.zeros_like(calipers)
    crosses[at.y, at.x] = hollow > 40
    near = bounds(strength > 0, margin=8)
    # The dots of a measuring line are fainter than its calipers.
    cores = np.zeros_like(calipers)
    cores[near] = strength[near] > dilate(strength[near], 24, 24) // 2
    for rows, columns in clusters(cores, rows=2, columns=4):
        height, width = rows.stop - rows.start - 4, columns.stop - columns.start - 8
        # The ticks of a ruler and the maker's sign lie along the edges.
        at_an_edge = rows.start == 0 or min(columns.stop, scan.shape[2] - columns.start) < 0.12 * scan.shape[2] + 8
        if 4 <= height <= 36 and 4 <= width <= min(32, 1.6 * height + 2) and not at_an_edge:
            calipers[rows, columns] = True
            count += 1
    return crosses | calipers if count >= 2 else crosses


class _Surroundings:
    """Reads a plane at given steps from each chosen pixel, as (step, pixel)."""

    def __init__(self, plane: np.ndarray, chosen: np.ndarray) -> None:
        self.y, self.x = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        self.padded = pad(plane, _PAD, _PAD)

    def keep(self, which: np.ndarray) -> None:
        self.y, self.x = self.y[which], self.x[which]

    def around(self, *steps: tuple[int, int]) -> np.ndarray:
        width = self.padded.shape[1]
        centres = (self.y + _PAD) * width + self.x + _PAD
        return self.padded.take(np.dot(steps, (width, 1))[:, None] + centres).astype(np.int16)

    def plus(self, *reaches: int) -> np.ndarray:
        return self.around(*(step for far in reaches for step in ((far, 0), (-far, 0), (0, far), (0, -far))))

    def saltire(self, *reaches: int) -> np.ndarray:
        return self.around(*(step for far in reaches for step in ((far, far), (-far, far), (far, -far), (-far, -far))))


def _crosses(plane: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """The centres of the + and x signs that are no part of a word."""
    at = _Surroundings(plane, ink)
    # A quick sieve, which most of the ink fails.
    upright, slanted = at.plus(3, 4), at.saltire(3, 4)
    possible = (upright.min(axis=0) - slanted[:4].min(axis=0) > 25) | (
        slanted.min(axis=0) - upright[4:].min(axis=0) > 45
    )
    at.keep(possible)
    # A measuring line or a number may fill one of the four gaps between the arms.
    contrast = np.maximum(
        at.plus(0, 1, 2, 3, 4).min(axis=0) - np.sort(at.saltire(3), axis=0)[2],
        at.saltire(0, 1, 2, 3, 4).min(axis=0) - np.sort(at.plus(4), axis=0)[2] - 20,
    )
    if not (contrast > 25).any():
        return np.zeros_like(ink)
    at.keep(contrast > 25)
    y, x, contrast = at.y, at.x, contrast[contrast > 25]
    # The stem of a ruler or a box runs on unbroken, and a measuring line is dotted.
    for way in (1, -1):
        stem, left, right = (at.around(*((way * far, side) for far in range(6, _PAD))) for side in (0, -3, 3))
        contrast *= (stem - np.maximum(left, right)).min(axis=0) < 30
    crosses = np.zeros_like(ink)
    for row, column in zip(y[contrast > 0], x[contrast > 0], strict=True):
        # Letters fill the band to the left or the right, above the middle and below it.
        band = ink[max(0, row - 4) : row + 5].min(axis=0)
        corners = ink[max(0, row - 6) : row + 7 : 12, max(0, column - 7) : column + 8 : 14]
        crosses[row, column] = band[max(0, column - 36) : column + 36].sum() < 40 and corners.sum() < 3
    # Calipers come in pairs, unlike the t or the 4 of a short word.
    long_armed = at.plus(5, 6).min(axis=0) - np.sort(at.saltire(4), axis=0)[2] > 25
    return crosses & (len(clusters(crosses, rows=5, columns=5)) > 1 or (long_armed & crosses[y, x]).any())


def _box_sides(ink: np.ndarray) -> np.ndarray:
    """The two upright sides of a Doppler box, which is all that an export in grey keeps of the mode."""
    tall = erode(ink, _BOX_SIDE // 2, 0)
    tall[len(tall) * 4 // 5 :] = False  # where the frame of a body marker lies
    columns = np.flatnonzero(tall.sum(axis=0, dtype=np.int16) > _BOX_SIDE / 2)
    if not len(columns) or not 60 < np.ptp(columns) < 0.95 * ink.shape[1]:
        return np.zeros_like(ink)
    left, right = tall[:, columns[0] : columns[0] + 8].any(axis=1), tall[:, columns[-1] - 8 :].any(axis=1)
    return dilate(tall, _BOX_SIDE // 2, 0) & ((left & right).sum() > _BOX_SIDE / 2)


def _has_thin_box(scan: np.ndarray) -> bool:
    """Whether there is an upright and a level hairline. A grey Doppler box is too faint for `find_marks`."""

    def has_line(plane: np.ndarray, length: int) -> bool:
        middle, left, right = plane[:, 4:-4], plane[:, 2:-6], plane[:, 6:-2]
        ridge = (above(middle, np.maximum(left, right)) | above(np.minimum(left, right), middle)) > 10
        long = ridge[:, ridge.sum(axis=0, dtype=np.int16) > 2.5 * _BOX_SIDE]
        return bool(long.size and erode(dilate(long, 1, 0), length // 2, 0).any())

    return has_line(scan, _BOX_SIDE) and has_line(scan.T, 2 * _BOX_SIDE)  # a fascia can be level for a while


def _has_glyph(plane: np.ndarray, ink: np.ndarray, *, only_words: bool) -> bool:
    """Whether some patch of ink is as large as a letter, and as sharp."""
    for window in clusters(ink, rows=2, columns=6):
        patch = plane[window].astype(np.int16)
        if only_words and not (len(patch) < 60 and patch.shape[1] > 2 * len(patch)):
            continue
        if ink[window].sum() >= _LEAST_INK and (np.abs(patch[:, 2:] - patch[:, :-2]) > 45).sum() >= 16:
            return True
    return False


def _has_flow(scan: np.ndarray) -> bool:
    if len(scan) < 3:
        return False
    chroma = scan.max(axis=0) - scan.min(axis=0)
    coloured = chroma > 80
    if np.count_nonzero(coloured) <= 40:
        return False
    # Flow of one hue is thicker than ink, and unlike a tint it lies on grey tissue.
    grey = (chroma < 12) & (scan[1] > 30)
    solid = erode(coloured, 3, 3)
    return bool(grey.mean() > 0.05 and (solid.sum() > 20 or (find_flow(scan, reach=2) & coloured).sum() > 40))


def _is_split(scan: np.ndarray, ink: np.ndarray) -> bool:
    """Whether two scans lie side by side: the layers that run across both halves break off in the middle."""
    rows, columns = scan.shape
    if rows < 64 or columns < 128:
        return False
    step = max(1, rows // 200)
    padded = np.pad(scan[::step], ((4, 4), (0, 0)), mode="symmetric").astype(np.int16)
    threes = padded[:-2] + padded[1:-1] + padded[2:]
    # Each row less the mean of the nine around it.
    layers = (9 * padded[4:-4] - threes[:-6] - threes[3:-3] - threes[6:]).clip(np.int16(-135), np.int16(135))
    layers = (layers * ~dilate(ink[::step], 4, 2)) / np.float32(9)
    energy = (layers**2).mean(axis=0)
    continuity = (layers[:, :-3] * layers[:, 3:]).mean(axis=0) / (np.maximum(energy[:-3], energy[3:]) + 1)
    hidden = ink[::step, :-3].sum(axis=0, dtype=np.int16) > len(layers) / 4  # by an upright measuring line
    continuity[hidden] = 1
    left, middle, right = (
        continuity[int(a * columns) : int(b * columns)] for a, b in ((0.15, 0.4), (0.44, 0.56), (0.6, 0.85))
    )
    usual = min(np.median(left), np.median(right))
    return bool(usual > 0.4 and middle.min() < 0.3 * usual)
