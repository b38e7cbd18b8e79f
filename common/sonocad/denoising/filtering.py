"""Collaborative filtering of one strip of an image whose noise has unit variance."""

import numpy as np

from sonocad.denoising.blocks import SIDE, add_to, exceeds, full, get, put, total
from sonocad.denoising.compiling import helper, kernel
from sonocad.denoising.matching import REACH, TILES, compare_column, find_group
from sonocad.denoising.spectra import Basis, analyse, noise_variances, synthesise

_WINDOW = np.outer(np.kaiser(SIDE, 2), np.kaiser(SIDE, 2)).astype(np.float32)[None]


@helper
def _shrink(
    spectrum: np.ndarray, pilot: np.ndarray, variances: np.ndarray, count: int, wiener: bool, strength: float
) -> float:
    """Shrink `spectrum` where `pilot` is weak beside the noise. Returns the variance of the noise that is left."""
    left = full(0)
    for index in range(count):
        power, variance = get(pilot, index) * get(pilot, index), get(variances, index)
        gain = power / (power + variance * strength) if wiener else exceeds(power, variance * strength)
        put(spectrum, index, get(spectrum, index) * gain)
        left = left + gain * gain * variance
    return total(left)


@kernel
def filter_strip(
    noisy: np.ndarray,
    guide: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    basis: Basis,
    group_size: int,
    limit: float,
    wiener: bool,
    strength: float,
    sums: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Filter the group of each reference block, and add its blocks to `sums` and their weights to `weights`.

    Blocks are matched on `guide`, which is also Wiener's pilot. The outputs start REACH rows above `tops[0]`.
    """
    columns = np.empty((TILES * SIDE, SIDE, SIDE), np.float32)
    distances = np.empty((TILES + 1, SIDE, SIDE), np.float32)
    best, places = np.empty(group_size, np.float32), np.empty((group_size, 2), np.intp)
    spectrum = np.empty((group_size, SIDE, SIDE), np.float32)
    variances = np.empty((group_size, SIDE, SIDE), np.float32)
    pilot = np.empty((group_size, SIDE, SIDE), np.float32) if wiener else spectrum
    for top in tops:
        compared = 0
        for left in lefts:
            for column in range(max(compared, left), left + SIDE):
                compare_column(guide, top, column, columns)
            compared = left + SIDE
            count = find_group(columns, top, left, limit, distances, best, places)

            analyse(noisy, places, count, basis.forward, spectrum)
            if wiener:
                analyse(guide, places, count, basis.forward, pilot)
            noise_variances(places, count, basis.covariances, variances)
            residual = _shrink(spectrum, pilot, variances, count, wiener, strength)
            window = get(_WINDOW, 0) * (1 / (1 + residual))  # The 1 bounds the weight of a group shrunk to nothing.
            synthesise(spectrum, count, basis.inverse)

            for index in range(count):
                y, x = places[index, 0] - tops[0] + REACH, places[index, 1]
                add_to(sums, y, x, get(spectrum, index) * window)
                add_to(weights, y, x, window)
