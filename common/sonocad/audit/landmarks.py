"""Spots of tissue texture that can be found again in a cropped, rescaled or recompressed copy."""

import numpy as np

from sonocad.audit.thumbnails import blur
from sonocad.screen.filters import dilate, erode, pad

LANDMARK = np.dtype([("code", "<u8"), ("place", "u1", 2), ("grid", "u1", 2)])
"""`place` is the row and column in 256ths of the scan, and `grid` the rows and columns of the thumbnail searched."""

_REACH = 10  # pixels from a landmark to the edge of its patch
_SHIFTS = 8  # steps within a pixel


def _cosines(first: int) -> np.ndarray:
    """Eight waves across a patch, for each shift of its centre: (shift, wave, pixel)."""
    at = np.arange(-_REACH, _REACH + 1) - np.linspace(-0.5, 0.5, _SHIFTS + 1)[:, None, None]
    waves = np.cos(np.pi * np.arange(first, first + 8)[:, None] * (at / (2 * _REACH) + 0.5))
    return (waves * np.clip(_REACH + 0.5 - np.abs(at), 0, 1)).astype(np.float32)


# What is constant along a row is left out: all scans have layers.
_DOWN, _ACROSS = _cosines(0), _cosines(1).transpose(0, 2, 1).copy()


def find_landmarks(texture: np.ndarray, most: int) -> np.ndarray:
    """The most distinct blobs of a band-passed plane. Each has a code: the signs of 64 cosine terms around it."""
    soft = pad(blur(texture, 1.2, 1.2), 1, 1)
    down = np.diff(soft[:, 1:-1], 2, axis=0)
    across = np.diff(soft[1:-1], 2, axis=1)
    twist = (soft[2:, 2:] + soft[:-2, :-2] - soft[2:, :-2] - soft[:-2, 2:]) / 4
    # The Hessian's determinant is zero along a layer or an edge, where a place would slide.
    blob = down * across - twist**2
    margin = _REACH - 2
    peaks = (blob == dilate(blob, 2, 2)) & (blob > 1e-3) & erode(texture != 0, 3, 3)
    inner = peaks[margin:-margin, margin:-margin]
    y, x = np.add(np.divmod(np.flatnonzero(inner), max(1, inner.shape[1])), margin)
    best = np.argsort(-blob[y, x], kind="stable")[:most]
    y, x = y[best], x[best]
    found = np.zeros(len(y), LANDMARK)
    if not len(y):
        return found
    centres, steps = y * blob.shape[1] + x, np.array([[blob.shape[1]], [1]])
    shifts = _vertex(blob.take(centres - steps), blob.take(centres), blob.take(centres + steps))
    padded = np.zeros(np.add(texture.shape, 2 * _REACH), np.float32)
    padded[_REACH:-_REACH, _REACH:-_REACH] = texture
    patches = np.ndarray((*texture.shape, 2 * _REACH + 1, 2 * _REACH + 1), np.float32, padded, 0, padded.strides * 2)[
        y, x
    ]
    row_shift, column_shift = np.rint((shifts + 0.5) * _SHIFTS).astype(int)
    terms = _DOWN[row_shift] @ patches @ _ACROSS[column_shift]
    found["code"] = np.packbits(terms.reshape(-1, 64) > 0, axis=1).view("<u8")[:, 0]
    found["place"] = ((shifts + np.array([y, x])).T + 0.5) / texture.shape * 256
    found["grid"] = texture.shape
    return found


def _vertex(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far the top of the parabola through three values lies from the middle one."""
    return ((after - before) / (2 * (2 * peak - before - after) + 1e-9)).clip(-0.5, 0.5)


def differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The Hamming distance between codes."""
    bits = first ^ second
    if hasattr(np, "bitwise_count"):
        return np.bitwise_count(bits)
    return _BITS[bits[..., None].view(np.uint16)].sum(axis=-1, dtype=np.uint8)  # NumPy 1, which MONAI Label needs


_BITS = np.unpackbits(np.arange(2**16, dtype=np.uint16)[:, None].view(np.uint8), axis=1).sum(axis=1, dtype=np.uint8)
