import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from skimage import data

from sonocad.denoising import bm3d, estimate_sigma, reference_bm3d
from sonocad.errors import ImageError, SonocadError

CLEAN = data.camera()[100:196, 180:292].astype(float)
NOISE = np.random.default_rng(0).normal(size=CLEAN.shape)
NOISY = CLEAN + 20 * NOISE


def psnr(image, clean=CLEAN):
    return 10 * np.log10(255**2 / np.mean((image - clean) ** 2))


@pytest.mark.parametrize(
    ("clean", "sigma"),
    [(CLEAN, 10), (CLEAN, 25), (CLEAN, 50), (np.pad(CLEAN[:32, :32], ((0, 64), (0, 80))), 50)],
    ids=["10", "25", "50", "mostly background"],
)
def test_psnr_is_that_of_the_reference(reference, clean, sigma):
    noisy = clean + sigma * NOISE
    profile = reference.BM3DProfile()
    profile.num_threads = 1
    theirs = 255 * reference.bm3d(noisy / 255, sigma / 255, profile)
    assert psnr(bm3d(noisy, sigma), clean) > psnr(theirs, clean) - 0.15


def test_the_reference_engine_takes_any_units_and_size(reference):
    theirs = reference_bm3d(NOISY[:48, :40] * 16 - 1000, 320)
    assert theirs.dtype == np.float32
    assert psnr((theirs + 1000) / 16, CLEAN[:48, :40]) == pytest.approx(
        psnr(bm3d(NOISY[:48, :40], 20), CLEAN[:48, :40]), abs=0.5
    )
    for rows, columns in (1, 1), (1, 30), (8, 8):
        assert np.isfinite(reference_bm3d(NOISY[:rows, :columns], 20)).sum() == rows * columns


def test_a_missing_reference_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "bm3d", None)
    with pytest.raises(SonocadError, match=r"pip install bm3d.*non-commercial"):
        reference_bm3d(NOISY, 20)


def test_sigma_is_estimated_when_left_out():
    np.testing.assert_array_equal(bm3d(NOISY), bm3d(NOISY, estimate_sigma(NOISY)))
    assert psnr(bm3d(NOISY)) > psnr(bm3d(NOISY, 20)) - 0.1


def test_threads_and_concurrent_callers_change_no_bit():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda threads: bm3d(NOISY, 20, threads=threads).tobytes(), [1, 2, 3, 16, None])
    assert len(set(results)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks its workers.")
def test_a_process_forked_after_a_call_can_denoise():
    expected = bm3d(NOISY, 20, threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(bm3d, (NOISY, 20), {"threads": 2}).get(60), expected)


@pytest.mark.parametrize(("scale", "offset"), [(1 / 255, 0), (1e-30, 0), (1e30, 0), (16, -1024), (1, 30000), (-1, 255)])
def test_the_result_follows_scale_and_offset(scale, offset):
    result = bm3d(NOISY * scale + offset, 20 * abs(scale)).astype(float)
    np.testing.assert_allclose((result - offset) / scale, bm3d(NOISY, 20), atol=0.01)


@given(st.integers(1, 60), st.integers(1, 60))
@example(1, 1)
@example(1, 60)
@example(8, 8)
@example(60, 7)
def test_any_size(rows, columns):
    noisy = NOISE[:rows, :columns] + 100
    result = bm3d(noisy, 1)
    assert (result.shape, result.dtype) == (noisy.shape, np.float32)
    assert result.std() <= noisy.std() * (0.4 if min(rows, columns) >= 16 else 1)
    assert np.abs(bm3d(noisy) - 100).max() < 5


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32, ">f8"])
def test_any_type_and_layout_and_the_input_stays(dtype):
    image = CLEAN[:30, :40].astype(dtype, order="F")
    image.flags.writeable = False
    np.testing.assert_array_equal(bm3d(image, np.float32(5)), bm3d(CLEAN[:30, :40], 5))


@pytest.mark.parametrize("sigma", [None, 0, 3])
def test_a_flat_image_stays(sigma):
    assert (bm3d(np.full((20, 30), -7.5), sigma) == -7.5).all()


def test_a_blank_background_stays_blank():
    image = np.pad(NOISY[:32, :32], 48)
    np.testing.assert_allclose(bm3d(image, 20)[:16], 0, atol=1e-3)


@pytest.mark.parametrize("sigma", [0, 1e-300, 1e-9, 1e-3])
def test_no_noise_to_speak_of_leaves_the_image(sigma):
    np.testing.assert_allclose(bm3d(NOISY, sigma), NOISY, atol=0.01)


def test_overwhelming_noise_leaves_one_level():
    assert np.abs(bm3d(NOISE, 1e300)).max() < 0.3


def test_a_hot_pixel_spoils_nothing_far_from_it():
    image = NOISY.copy()
    image[0, 0] = 1e12
    np.testing.assert_allclose(bm3d(image, 20)[40:, 40:], bm3d(NOISY, 20)[40:, 40:], atol=1)


@pytest.mark.parametrize("sigma", [-1, np.nan, np.inf, "10", True, [1, 2]])
def test_a_bad_sigma_is_refused(sigma):
    with pytest.raises(SonocadError, match=r"sigma is .* 0 or more"):
        bm3d(NOISY, sigma)


@pytest.mark.parametrize("threads", [0, -1, 1.5])
def test_a_bad_thread_count_is_refused(threads):
    with pytest.raises(SonocadError, match=f"threads is {threads}"):
        bm3d(NOISY, 20, threads=threads)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ([[1, np.nan], [np.inf, 1e300]], "3 of the image's pixels are NaN"),
        (np.zeros((3, 8, 8)), r"not the shape \(3, 8, 8\)"),
        (np.zeros((0, 8)), "at least one pixel"),
        (np.zeros((8, 8), complex), "pass the magnitude"),
    ],
)
@pytest.mark.parametrize("function", [bm3d, estimate_sigma])
def test_a_bad_image_is_refused(function, image, message):
    with pytest.raises(ImageError, match=message):
        function(image)


def test_a_new_process_reads_the_kernel_from_disk_and_imports_no_torch():
    bm3d(NOISY, 20)
    script = """
import sys, numpy
from sonocad.denoising import bm3d, filtering
bm3d(numpy.eye(20), 1)
stats = filtering.filter_strip.stats
print(len(stats.cache_hits), len(stats.cache_misses), {"torch", "monai", "bm3d"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1 0 set()"
