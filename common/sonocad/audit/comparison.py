"""Laying one scan over another, and measuring how well they agree."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sonocad.audit.landmarks import differing_bits

_MOST_MATCHES = 128
_TILE = 16
_PLAY = 2


@dataclass(frozen=True)
class Alignment:
    """A place `p` of the first scan, as shares of its height and width, lies at `scale * p + shift` in the second.

    Attributes:
        support: The landmarks that agree with this.
        coverage: The share of the common tissue in which they lie.
    """

    scale: np.ndarray
    shift: np.ndarray
    support: int
    coverage: float


def align(first: np.ndarray, second: np.ndarray, *, most_bits: int = 17) -> Alignment | None:
    """The crop and rescaling on which most landmarks of two scans agree."""
    distance = differing_bits(first["code"][:, None], second["code"]).ravel()
    near = np.flatnonzero(distance <= most_bits)
    if len(near) < 3:
        return None
    one, other = np.divmod(near[np.argsort(distance[near], kind="stable")[:_MOST_MATCHES]], len(second))
    here, there = _places(first[one]), _places(second[other])
    # Each match proposes a scale, from the sizes at which its two landmarks were found, and a shift.
    scales = first["grid"][one] / second["grid"][other]
    apart = here - here[:, None]
    misfit = np.abs(scales[:, None] * apart - (there - there[:, None])) - 0.08 * np.abs(apart)
    agree = (misfit < 0.025).all(axis=2) & (np.abs(np.log(scales / scales[:, None])) < 0.3).all(axis=2)
    best = agree.sum(axis=1).argmax()
    inliers, scale = agree[best], scales[best]
    for tolerance in (0.03, 0.02, 0.02):
        if inliers.sum() < 3:
            return None
        p, q = (places[inliers] - places[inliers].mean(axis=0) for places in (here, there))
        # Landmarks in one row say nothing about the vertical scale, which then follows the horizontal one.
        common = scales[best] * ((p * q).sum() + 0.01) / ((p * p * scales[best]).sum() + 0.01)
        scale = ((p * q).sum(axis=0) + 0.03 * common) / ((p * p).sum(axis=0) + 0.03)
        shift = (there - scale * here)[inliers].mean(axis=0)
        inliers = (np.abs(scale * here + shift - there) < tolerance).all(axis=1)
    if scale.min() < 0.3:
        return None
    shared = _places(first)
    shared = shared[(np.abs(scale * shared + shift - 0.5) < 0.44).all(axis=1)]
    cells = [
        len(np.unique((places * 8 * np.maximum(scale, 1)).astype(int) @ (64, 1))) for places in (here[inliers], shared)
    ]
    return Alignment(scale, shift, len(np.unique(one[inliers])), cells[0] / max(*cells, 1))


def _places(landmarks: np.ndarray) -> np.ndarray:
    return (landmarks["place"] + 0.5) / 256


def tile_correlations(first: np.ndarray, second: np.ndarray, alignment: Alignment) -> np.ndarray:
    """The correlation of two textures in each tile of common tissue.

    Every tile may move a little by itself, as tissue does between the frames of a sweep.
    """
    scale, shift = alignment.scale, alignment.shift
    if (scale * second.shape / first.shape).prod() < 1:  # compare on the coarser grid
        first, second, scale, shift = second, first, 1 / scale, -shift / scale
    step = scale * second.shape / first.shape
    start = shift * second.shape + step * (0.5 - _PLAY) - 0.5
    low = np.ceil(np.maximum(-shift / scale, 0) * first.shape).astype(int)
    high = (np.minimum((1 - shift) / scale, 1) * first.shape).astype(int)
    rows, columns = tiles = np.maximum(high - low, 0) // _TILE
    if not rows * columns:
        return np.zeros(0)
    low += (high - low) % _TILE // 2
    fixed = first[low[0] :, low[1] :][: rows * _TILE, : columns * _TILE].astype(np.float32)
    moved = ndimage.affine_transform(
        second, np.diag(step), start + step * low, tuple(tiles * _TILE + 2 * _PLAY), np.float32, order=1
    )
    fixed = fixed.reshape(rows, _TILE, columns, _TILE).swapaxes(1, 2).reshape(-1, _TILE**2, 1)
    view = np.lib.stride_tricks.sliding_window_view
    shifted = view(view(moved, (_TILE + 2 * _PLAY,) * 2)[::_TILE, ::_TILE], (_TILE, _TILE), axis=(2, 3))
    shifted = shifted.reshape(len(fixed), -1, _TILE**2)
    here, there = (fixed != 0).astype(np.float32), (shifted != 0).astype(np.float32)
    correlation = shifted @ fixed / np.sqrt((shifted**2 @ here) * (there @ fixed**2) + 1)
    return correlation.max(axis=(1, 2))[(there @ here).min(axis=(1, 2)) > 0.5 * _TILE**2]
