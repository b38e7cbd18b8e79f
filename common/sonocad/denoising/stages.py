"""BM3D's two stages, on an image whose noise has unit variance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sonocad.denoising.blocks import AREA, SIDE
from sonocad.denoising.filtering import filter_strip
from sonocad.denoising.matching import REACH, with_margin
from sonocad.denoising.spectra import BIORTHOGONAL, COSINE, Basis

STRIP = 8
"""Rows of reference blocks in one job. It is fixed, so sums are taken in one order at any number of threads."""


class Stage(NamedTuple):
    basis: Basis
    step: int
    """Pixels between reference blocks."""
    group_size: int
    limit: float
    """The largest mean squared difference between matching blocks, in noise variances."""
    wiener: bool
    strength: float
    """A coefficient's power is set against this many times its noise variance."""


HARD = Stage(BIORTHOGONAL, step=3, group_size=32, limit=32.0, wiener=False, strength=3.0**2)
WIENER = Stage(COSINE, step=3, group_size=32, limit=8.0, wiener=True, strength=0.45)


def run_stage(stage: Stage, noisy: np.ndarray, guide: np.ndarray, spread: Callable = map) -> np.ndarray:
    """One estimate from float32 images of at least one block. `spread` is `map`, or that of a pool of threads."""
    tops, lefts = (np.append(np.arange(0, size - SIDE, stage.step), size - SIDE) + REACH for size in noisy.shape)
    noisy, guide = with_margin(noisy), with_margin(guide)
    settings = stage.basis, stage.group_size, stage.limit * AREA, stage.wiener, stage.strength

    def filtered(strip: np.ndarray) -> np.ndarray:
        sums = np.zeros((2, strip[-1] - strip[0] + SIDE + 2 * REACH, noisy.shape[1]), np.float32)
        filter_strip(noisy, guide, strip, lefts, *settings, *sums)
        return sums

    strips = np.split(tops, range(STRIP, len(tops), STRIP))
    whole = np.zeros((2, *noisy.shape), np.float32)
    for strip, sums in zip(strips, spread(filtered, strips), strict=True):
        whole[:, strip[0] - REACH : strip[-1] + SIDE + REACH] += sums
    sums, weights = whole[:, REACH:-REACH, REACH:-REACH]
    return sums / weights


def run_stages(noisy: np.ndarray, spread: Callable = map) -> np.ndarray:
    return run_stage(WIENER, noisy, run_stage(HARD, noisy, noisy, spread), spread)
