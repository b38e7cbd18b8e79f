"""Find the places in a scan that look like drawn dots."""

from dataclasses import dataclass

import numpy as np

REACH = 6
"""Half the side of the patch that a dot and its surroundings fit in."""

OFFSETS = np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1].reshape(2, -1).T
RADII = np.hypot(*OFFSETS.T)
LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)

_STRIP = 2**15  # pixels that stay in the processor's cache


class Plane:
    """A (row, column) map from 0 to 255 in which ink is bright. It reads as 0 just outside the image."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._padded = np.zeros(np.add(values.shape, 2 * REACH), values.dtype)
        self._padded[REACH:-REACH, REACH:-REACH] = values
        self._stride = np.array([self._padded.shape[1], 1])
        self._offsets = OFFSETS @ self._stride

    def around(self, points: np.ndarray, where: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values at ``OFFSETS[where]`` from each point, as (point, offset)."""
        centres = (np.rint(points).astype(int) + REACH) @ self._stride
        return self._padded.take(self._offsets[where, None] + centres).T  # so that a maximum over offsets is fast

    def ring(self, points: np.ndarray, radius: float) -> np.ndarray:
        """The values on a circle around each point, in rising order."""
        return np.sort(self.around(points, np.abs(RADII - radius) <= 0.5), axis=1)

    def highest(self, points: np.ndarray, radius: float) -> np.ndarray:
        """The highest value on a circle around each point."""
        return self.around(points, np.abs(RADII - radius) <= 0.5).max(axis=1)

    def raised(self, *, floor: int, rise: int) -> np.ndarray:
        """The pixels that stand above both sides, vertically or horizontally: a cheap first sieve."""
        flat, width = self._padded.ravel(), self._padded.shape[1]
        found = np.flatnonzero(flat >= floor)
        up, down, left, right = (flat.take(found + step) for step in (-4 * width, 4 * width, -4, 4))
        sides = np.minimum(np.maximum(up, down), np.maximum(left, right))
        return np.column_stack(np.divmod(found[flat.take(found) >= sides + rise], width)) - REACH


@dataclass(frozen=True)
class Dots:
    """Candidate dots of one ink. ``isolated`` marks those with background on every side."""

    points: np.ndarray
    isolated: np.ndarray
    plane: Plane
    coloured: bool


def find_dots(image: np.ndarray) -> list[Dots]:
    """The candidate dots of a (channel, row, column) image from 0 to 255: each hue's, then the white ones."""
    not_grey = (image[0] != image[1]) | (image[1] != image[2]) if len(image) == 3 else np.zeros(0, bool)
    if not not_grey.any():
        return [_white(Plane(image[0].astype(np.int16)))]
    return [*_coloured(image, not_grey), _white(Plane(image.min(axis=0).astype(np.int16)))]


def _white(plane: Plane) -> Dots:
    """Speckle is smooth and drawn out sideways; a dot is flat, near white, and ends sharply all round."""
    points = plane.raised(floor=150, rise=15)
    value = plane.around(points, RADII == 0)[:, 0]
    peaks = value >= plane.around(points, RADII < 1.5).max(axis=1) - 20
    points, value = points[peaks], value[peaks]
    core = plane.around(points, RADII < 1.5)
    cross = plane.around(points, RADII <= 1)
    outer = plane.ring(points, 4)
    score = np.maximum.reduce(
        [
            1.5 * _opacity(value, plane.highest(points, 2)),  # No speckle is this fine.
            _opacity((value + cross.mean(axis=1)) / 2, plane.highest(points, 3)),
            _opacity(core.min(axis=1), np.minimum(outer[:, -2], plane.highest(points, 5) + 20)),
        ]
    )
    isolated = score >= 0.5
    lone = isolated & ((core >= 220).sum(axis=1) < 4)
    if lone.sum() > 50 + plane.values.size / 500:  # In such noise, it takes four white pixels to make a dot.
        isolated &= ~lone
    # Wide dots can merge into a stroke, which is flatter and steeper than a bright fascia.
    flat = (core.min(axis=1) >= 220) & (np.ptp(core, axis=1) <= 25)
    steps = np.zeros(len(points))
    patches = plane.around(points[flat], np.abs(OFFSETS).max(axis=1) <= 4).reshape(-1, 9, 9)
    rays = np.stack([patches[:, 4::-1, 4], patches[:, 4:, 4], patches[:, 4, 4::-1], patches[:, 4, 4:]], 1)
    drops = (rays[..., :-1] - rays[..., 1:]).max(axis=2)
    steps[flat] = np.maximum(drops[:, :2].min(axis=1), drops[:, 2:].min(axis=1))
    background = outer[:, outer.shape[1] // 3]
    keep = isolated | ((steps >= 50) & (steps >= 0.5 * (value - background)))
    points, isolated = points[keep], isolated[keep]
    best = _suppress(points, isolated * 1e4 + plane.around(points, RADII < 2.5).mean(axis=1))
    return Dots(centre(plane, points[best]), isolated[best], plane, coloured=False)


def _opacity(core: np.ndarray, ring: np.ndarray) -> np.ndarray:
    """How far the core goes from its ring towards white. The margin discounts saturated tissue."""
    return (core - ring) / (255 + 25 - ring)


def _coloured(image: np.ndarray, not_grey: np.ndarray) -> list[Dots]:
    """Every thin coloured mark is a candidate, as JPEG smears the colour of small dots into a line."""
    luma = np.tensordot(LUMA, image, 1)
    # A tinted scan has a colour that follows its brightness; ink departs from it.
    sample = luma[::8, ::8]
    tissue = sample > 20
    tint = np.zeros(2, np.float32)
    if tissue.any():
        tint = np.median((image[::-2, ::8, ::8] - sample)[:, tissue] / sample[tissue], axis=1)
    # Without a tint, grey pixels have no colour, and most pixels are often grey.
    places, pixels = None, image.reshape(3, -1)
    if np.abs(tint).max() < 1e-3 and np.count_nonzero(not_grey) < not_grey.size / 4:
        places = np.flatnonzero(not_grey)
        pixels = pixels.take(places, axis=1)
    colour = np.dot(np.eye(3, dtype=np.float32)[::-2] - np.outer(1 + tint, LUMA), pixels)
    chroma = _plane(np.sqrt(np.einsum("ki,ki->i", colour, colour)), places, luma.shape)
    points = chroma.raised(floor=9 + 3 * int(np.median(chroma.values[::8, ::8])), rise=6)
    value = chroma.around(points, RADII == 0)[:, 0]
    points = points[value >= 0.75 * chroma.around(points, RADII < 3).max(axis=1)]
    value, ring = chroma.around(points, RADII == 0)[:, 0], chroma.ring(points, 5)
    thin = ring[:, ring.shape[1] // 2] < 0.5 * value
    points = points[thin & (value >= 0.5 * chroma.around(points).max(axis=1))]
    if len(points) < 4:
        return []
    # JPEG keeps brightness at full resolution, so that says where in a smear the dot is.
    grey = Plane(luma)
    relief = np.abs(grey.around(points, RADII <= 1).mean(axis=1) - grey.ring(points, 3)[:, 8])
    strength = chroma.around(points, RADII < 2.5).mean(axis=1)
    points = points[_suppress(points, strength + 0.2 * relief)]
    flat = points @ (luma.shape[1], 1)
    blue, red = colour[:, flat if places is None else places.searchsorted(flat)]
    hues = blue + 1j * red

    found: list[Dots] = []
    for _ in range(6):
        if len(points) < 4:
            break
        alike = np.abs(np.angle(hues[:: len(hues) // 200 + 1, None] / hues)) < np.radians(30)
        same = alike[np.argmax(alike @ np.abs(hues))]
        hue = np.exp(1j * np.angle(hues[same].sum()))
        own, points, hues = points[same], points[~same], hues[~same]
        if len(own) < 4:
            continue
        plane = _plane(_of_hue(colour, hue), places, luma.shape)
        lowest = np.minimum.reduce([plane.ring(own, radius)[:, -2] for radius in (2, 3, 4, 5)])
        isolated = lowest < 0.5 * plane.around(own, RADII == 0)[:, 0]
        found.append(Dots(centre(plane, own), isolated, plane, coloured=True))
    return found


def _of_hue(colour: np.ndarray, hue: complex) -> np.ndarray:
    """How much of each pixel's colour has this hue."""
    turn = np.array([[hue.real, hue.imag], [-hue.imag, hue.real]], np.float32)
    values = np.empty(colour.shape[1], np.int16)
    for start in range(0, len(values), _STRIP):
        along, across = turn @ colour[:, start : start + _STRIP]
        along -= np.abs(across, out=across)
        values[start : start + _STRIP] = along
    return values


def _plane(values: np.ndarray, places: np.ndarray | None, shape: tuple[int, ...]) -> Plane:
    """A plane with the values at these flat indices and 0 elsewhere or, without indices, at all pixels."""
    levels = values.astype(np.int16, copy=False)
    levels.clip(np.int16(0), np.int16(255), out=levels)
    if places is None:
        return Plane(levels.reshape(shape))
    whole = np.zeros(shape, np.int16)
    whole.ravel()[places] = levels
    return Plane(whole)


def _suppress(points: np.ndarray, score: np.ndarray) -> np.ndarray:
    """The indices of the best of these whole pixels, at least 4 px apart."""
    rows, columns = points.max(axis=0, initial=0) + 2 * REACH
    taken = np.zeros(rows * columns, dtype=bool)
    places, disc = ((points + REACH) @ (columns, 1)).tolist(), OFFSETS[RADII <= 3.7] @ (columns, 1)
    kept = []
    for index in np.argsort(-score, kind="stable").tolist():
        if not taken[places[index]]:
            kept.append(index)
            taken[places[index] + disc] = True
    return np.array(kept, dtype=int)


def centre(plane: Plane, points: np.ndarray) -> np.ndarray:
    """Move each point to the centroid of the ink around it."""
    near = RADII < 2.9
    values = plane.around(points, near).astype(float)
    background = plane.ring(points, 4)[:, 12:13]
    weights = np.maximum(values - (values.max(axis=1, keepdims=True) + background) / 2, 0) + 1e-6
    moved = np.rint(points) + weights @ OFFSETS[near] / weights.sum(axis=1, keepdims=True)
    return np.clip(moved, 0, np.array(plane.values.shape) - 1)
