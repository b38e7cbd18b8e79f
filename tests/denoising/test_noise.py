import numpy as np
import pytest
from PIL import Image
from skimage import data

from sonocad.denoising import estimate_sigma

REAL, IMAGINARY = np.random.default_rng(0).normal(size=(2, 256, 256))
ROWS, COLUMNS = np.mgrid[:256, :256]
HEAD = np.hypot(ROWS - 120, 1.2 * (COLUMNS - 140)) < 70  # A fifth of the image.
TISSUE = HEAD * (120 + 30 * np.sin(ROWS / 9) * np.cos(COLUMNS / 13))


@pytest.mark.parametrize("sigma", [10, 25, 50])
def test_a_photograph(sigma):
    assert estimate_sigma(data.camera()[:256, :256] + sigma * REAL) == pytest.approx(sigma, rel=0.06)


@pytest.mark.parametrize("sigma", [1, 8, 25])
@pytest.mark.parametrize("background", ["blank", "rayleigh", "padded rayleigh", "clipped"])
def test_the_background_does_not_count(background, sigma):
    magnitude = np.hypot(TISSUE + sigma * REAL, sigma * IMAGINARY)
    image = {
        "blank": HEAD * magnitude,
        "rayleigh": magnitude,
        "padded rayleigh": np.pad(magnitude, 60, constant_values=-2000),
        "clipped": (TISSUE + sigma * REAL).clip(0, 255),
    }[background]
    assert estimate_sigma(image) == pytest.approx(sigma, rel=0.07)


def test_simulated_rician_noise_on_a_real_slice(shared_data):
    clean = np.asarray(Image.open(shared_data / "brain_t1/images/0017.jpg"), float)[:256, :256]
    assert estimate_sigma(np.hypot(clean + 10 * REAL, 10 * IMAGINARY)) == pytest.approx(10, rel=0.07)


def test_it_follows_scale_and_not_offset():
    image = np.hypot(TISSUE + 8 * REAL, 8 * IMAGINARY)
    assert estimate_sigma(image * 1e-6 - 3) == pytest.approx(1e-6 * estimate_sigma(image), rel=1e-3)


@pytest.mark.parametrize("shape", [(1, -1), (-1, 2), (4, -1), (256, 256)])
def test_pure_noise_of_any_shape(shape):
    assert estimate_sigma(3 * REAL.reshape(shape)) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("image", [np.ones((30, 30)), HEAD, ROWS + 2 * COLUMNS, REAL[:3, :3], REAL[:1, :1]])
def test_no_noise_to_be_seen(image):
    assert estimate_sigma(image) == pytest.approx(0, abs=1e-9)
