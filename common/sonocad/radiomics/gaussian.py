"""Deriche's recursive Gaussian and its second derivative, with the constants and the rounding of ITK's.

On a flat patch the derivative is rounding noise around 0, which is the edge of a bin. So every sum and product here
keeps the order that gives ITK's bits. It is faster than ITK's filter because it takes many lines at once.
"""

import math
from functools import lru_cache

import numpy as np

from sonocad.radiomics.compiled import kernel

# Each curve is the sum of two damped waves, (a cos(w x) + b sin(w x)) exp(l x), with x in sigmas.
_WAVES = (0.6681, -1.3932), (2.0787, -1.3732)  # w, l
_GAUSSIAN = 1.3530, 1.8151, -0.3531, 0.0902  # a, b of the first wave, then of the second
_CURVATURE = -1.3563, 5.2318, 0.3446, -2.2355
_BLOCK = 1 << 16
"""So many pixels are filtered at once, which fit the processor's cache."""


def gaussian(image: np.ndarray, axis: int, keep: slice, *, sigma: float, step: float, curvature: bool) -> np.ndarray:
    """Filter along one axis, and give the part `keep` of that axis in float32. The edge pixels continue outwards."""
    taps = _taps(sigma, step, curvature)
    lines = image.swapaxes(0, axis)
    result = np.empty((keep.stop - keep.start, *lines.shape[1:]), np.float32)
    width = max(-(-64 // lines[0, 0].size), _BLOCK // lines[:, 0].size)
    for first in range(0, lines.shape[1], width):
        block = np.array(lines[:, first : first + width], float, order="C")
        filtered = _sweep(block.reshape(len(block), -1), keep.start, keep.stop, taps)
        result[:, first : first + width] = filtered.reshape(-1, *block.shape[1:])
    return result.swapaxes(0, axis)


@lru_cache(maxsize=256)
def _taps(sigma: float, step: float, curvature: bool) -> np.ndarray:
    """For the forward and the backward sweep: the weights of the inputs, of the outputs, and of the edge pixel."""
    width = sigma / step
    (s1, c1, e1), (s2, c2, e2) = (
        (math.sin(turn / width), math.cos(turn / width), math.exp(decay / width)) for turn, decay in _WAVES
    )

    def numerator(a1: float, b1: float, a2: float, b2: float) -> np.ndarray:
        n1 = e2 * (b2 * s2 - (a2 + 2 * a1) * c2) + e1 * (b1 * s1 - (a1 + 2 * a2) * c1)
        n2 = ((a1 + a2) * c2 * c1 - (b1 * c2 * s1 + b2 * c1 * s2)) * (2 * e1 * e2) + (a2 * e1 * e1 + a1 * e2 * e2)
        n3 = e2 * e1 * e1 * (b2 * s2 - a2 * c2) + e1 * e2 * e2 * (b1 * s1 - a1 * c1)
        return np.array([a1 + a2, n1, n2, n3])

    d1 = -2 * (e2 * c2 + e1 * c1)
    d2 = 4 * c2 * c1 * e1 * e2 + (e1 * e1 + e2 * e2)
    d3 = -2 * c1 * e1 * e2 * e2 + -2 * c2 * e2 * e1 * e1
    feedback = np.array([d1, d2, d3, e1 * e1 * e2 * e2])
    sd, dd, ed = _moments(np.append(1, feedback))
    forward = numerator(*_GAUSSIAN)
    if curvature:  # add as much of the Gaussian as gives 0 for a constant, and scale by the response to a parabola
        second = numerator(*_CURVATURE)
        share = -(2 * _moments(second)[0] - sd * second[0]) / (2 * _moments(forward)[0] - sd * forward[0])
        sn, dn, en = _moments(second) + share * _moments(forward)
        response = (en * sd * sd - ed * sn * sd - 2 * dn * dd * sd + 2 * dd * dd * sn) / (sd * sd * sd)
        forward = (second + share * forward) * (sigma * sigma / response)
    else:
        forward = forward * (1 / (2 * _moments(forward)[0] / sd - forward[0]))
    backward = np.append(forward[1:], 0) - feedback * forward[0]
    return np.array([(weights, feedback, feedback * _moments(weights)[0] / sd) for weights in (forward, backward)])


def _moments(weights: np.ndarray) -> np.ndarray:
    """The sums of w, k w and k² w, added from the left."""
    return np.cumsum(np.arange(len(weights)) ** np.arange(3)[:, None] * weights, axis=1)[:, -1]


@kernel
def _sweep(lines: np.ndarray, start: int, stop: int, taps: np.ndarray) -> np.ndarray:
    """Filter each column. Neither sweep goes further than the rows from `start` to `stop` need."""
    length, count = lines.shape
    result, recent = np.zeros((stop - start, count)), np.empty((8, count))
    for back in range(2):
        edge, way = back * (length - 1), 1 - 2 * back
        for slot in range(4, 8):
            for k in range(count):
                recent[slot, k] = lines[edge, k]
        n0, n1, n2, n3 = taps[back, 0, 0], taps[back, 0, 1], taps[back, 0, 2], taps[back, 0, 3]
        for i in range(length - start if back else stop):
            x0, x1 = edge + way * max(i - back, 0), edge + way * max(i - back - 1, 0)
            x2, x3 = edge + way * max(i - back - 2, 0), edge + way * max(i - back - 3, 0)
            d1, d2 = taps[back, 1 + (i < 1), 0], taps[back, 1 + (i < 2), 1]
            d3, d4 = taps[back, 1 + (i < 3), 2], taps[back, 1 + (i < 4), 3]
            y0, y1, y2, y3, y4 = i & 7, (i - 1) & 7, (i - 2) & 7, (i - 3) & 7, (i - 4) & 7
            for k in range(count):
                fed = lines[x0, k] * n0 + lines[x1, k] * n1 + lines[x2, k] * n2 + lines[x3, k] * n3
                fed_back = recent[y1, k] * d1 + recent[y2, k] * d2 + recent[y3, k] * d3 + recent[y4, k] * d4
                recent[y0, k] = fed - fed_back
            row = edge + way * i - start
            if 0 <= row < stop - start:
                for k in range(count):
                    result[row, k] += recent[y0, k]
    return result
