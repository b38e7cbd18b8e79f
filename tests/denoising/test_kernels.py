"""The compiled parts, against SciPy, PyWavelets and a plain NumPy BM3D."""

import warnings

import numpy as np
import pytest
import pywt
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from skimage import data

from sonocad.denoising.spectra import BIORTHOGONAL, COSINE, analyse, noise_variances, synthesise
from sonocad.denoising.stages import HARD, WIENER, run_stage


def wavelet(name, size):
    with warnings.catch_warnings(action="ignore"):  # Of boundary effects, which periodic blocks do not have.
        matrix = np.vstack(pywt.wavedec(np.eye(size), name, "periodization", size.bit_length() - 1, axis=0))
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


DCT, BIOR = fft.dct(np.eye(8), axis=0, norm="ortho"), wavelet("bior1.5", 8)


def spectrum_of(image, places, matrix):
    blocks = np.array([matrix @ image[y : y + 8, x : x + 8] @ matrix.T for y, x in places])
    return np.tensordot(wavelet("haar", len(places)), blocks, 1)


def variances_of(places, matrix):
    """Each coefficient is linear in the pixels, so unit white noise gives it the sum of its squared weights."""
    places = places - places.min(axis=0)
    weights = np.zeros((len(places), 8, 8, *places.max(axis=0) + 8), np.float32)
    for block, (y, x) in zip(weights, places, strict=True):
        block[..., y : y + 8, x : x + 8] = np.einsum("uy,vx->uvyx", matrix, matrix)
    return (np.tensordot(wavelet("haar", len(places)).astype(np.float32), weights, 1) ** 2).sum(axis=(3, 4))


@njit
def compiled(image, places, basis):
    count = len(places)
    spectrum, variances = np.empty((count, 8, 8), np.float32), np.empty((count, 8, 8), np.float32)
    analyse(image, places, count, basis.forward, spectrum)
    noise_variances(places, count, basis.covariances, variances)
    blocks = spectrum.copy()
    synthesise(blocks, count, basis.inverse)
    return spectrum, variances, blocks


@pytest.mark.parametrize("count", [1, 2, 8, 32])
@pytest.mark.parametrize(("basis", "matrix"), [(COSINE, DCT), (BIORTHOGONAL, BIOR)], ids=["dct", "bior1.5"])
def test_the_3d_transform_its_noise_and_its_inverse(basis, matrix, count):
    rng = np.random.default_rng(count)
    image = rng.normal(size=(20, 27)).astype(np.float32)
    places = np.column_stack(np.divmod(rng.permutation(13 * 20)[:count], 20))
    spectrum, variances, blocks = compiled(image, places, basis)
    coarse_first = sorted(range(count), key=lambda index: -(index & -index or count))
    np.testing.assert_allclose(spectrum[coarse_first], spectrum_of(image, places, matrix), atol=1e-5)
    np.testing.assert_allclose(variances[coarse_first], variances_of(places, matrix), rtol=1e-4)
    np.testing.assert_allclose(blocks, [image[y : y + 8, x : x + 8] for y, x in places], atol=1e-5)


def plain_stage(stage, matrix, noisy, guide):
    blocks, inverse = sliding_window_view(guide, (8, 8)), np.linalg.inv(matrix)
    corners = np.argwhere(np.ones(blocks.shape[:2]))
    sums, weights = np.zeros((2, *noisy.shape))
    tops, lefts = ({*range(0, size, stage.step), size - 1} for size in blocks.shape[:2])
    for corner in [(top, left) for top in tops for left in lefts]:
        distances = ((blocks - blocks[corner]) ** 2).mean(axis=(2, 3)).ravel()
        near = ((corners - corner >= -20) & (corners - corner < 20)).all(axis=1) & (distances <= stage.limit)
        places = corners[near][np.argsort(distances[near])][: min(stage.group_size, 2 ** int(np.log2(near.sum())))]
        power, variance = spectrum_of(guide, places, matrix) ** 2, variances_of(places, matrix)
        gain = (
            power / (power + stage.strength * variance) if stage.wiener else 1.0 * (power > stage.strength * variance)
        )
        group = np.tensordot(wavelet("haar", len(places)).T, gain * spectrum_of(noisy, places, matrix), 1)
        window = np.outer(np.kaiser(8, 2), np.kaiser(8, 2)) / (1 + (gain**2 * variance).sum())
        for block, (y, x) in zip(group, places, strict=True):
            sums[y : y + 8, x : x + 8] += window * (inverse @ block @ inverse.T)
            weights[y : y + 8, x : x + 8] += window
    return sums / weights


@pytest.mark.parametrize(("stage", "matrix"), [(HARD, BIOR), (WIENER, DCT)], ids=["hard", "wiener"])
def test_a_stage_equals_its_definition(stage, matrix):
    """The crop spans two strips and more than one search window."""
    clean = data.camera()[130:166, 235:266] / 6
    first, second = np.random.default_rng(0).normal(size=(2, *clean.shape))
    noisy = (clean + first).astype(np.float32)
    guide = (clean + 0.3 * second).astype(np.float32) if stage.wiener else noisy
    np.testing.assert_allclose(run_stage(stage, noisy, guide), plain_stage(stage, matrix, noisy, guide), atol=1e-3)
