"""One simulated B-mode scan.

A map of echo strength (skin, fat, a gland, muscle, a lesion) is filled with random scatterers and blurred by
the beam, which gives Rayleigh speckle. It is then attenuated with depth, shadowed, and log-compressed.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

Target = Literal["gland", "lesion"]


@dataclass(frozen=True, kw_only=True)
class Phantom:
    """What a simulated patient looks like, and on which scanner."""

    target: Target
    """What the mask outlines, and what `severity` acts on."""
    severity: float | None
    """From 0 to 1, or None for a scan without a lesion. A diseased gland is mottled and lobulated;
    a malignant lesion is mottled, spiculated and tall, and casts a shadow."""
    gain_db: float = 0.0
    beam_width: float = 1.2


def simulate_scan(phantom: Phantom, shape: tuple[int, int], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit image and its mask, both (row, column)."""
    rows, columns = shape
    y, x = np.mgrid[:rows, :columns] / rows
    width = columns / rows
    severity = phantom.severity or 0.0

    def field(*sigma: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal(shape), np.multiply(sigma, rows))
        return noise / noise.std()

    def blob(centre: tuple[float, float], radii: tuple[float, float], roughness: float) -> np.ndarray:
        dy, dx = (y - centre[0]) / radii[0], (x - centre[1]) / radii[1]
        angle = np.arctan2(dy, dx)
        edge = 1 + 0.06 * np.cos(2 * angle + rng.uniform(0, 7))
        for lobes in (5, 7, 9):
            edge += roughness * np.cos(lobes * angle + rng.uniform(0, 7))
        return np.hypot(dy, dx) < edge

    # Echo strength in dB: layered muscle, under a bright skin line.
    echo = -9 + 3.5 * field(0.008, 0.12) + 10 * np.exp(-((y / 0.04) ** 2))
    loss = np.full(shape, rng.uniform(8, 14) / rows)  # dB for each pixel of depth
    on_gland = phantom.target == "gland"
    centre = rng.uniform(0.3, 0.55), width * rng.uniform(0.28, 0.72)
    radii = rng.uniform(0.18, 0.26), width * rng.uniform(0.22, 0.32)
    gland = blob(centre, radii if on_gland else (0.34, 0.5 * width), 0.04 * severity * on_gland)
    echo[gland] = rng.uniform(-1, 2)
    echo[ndimage.binary_dilation(gland, iterations=2) & ~gland] += 7
    if on_gland:
        mask = gland
        echo -= 17 * severity * (gland & (field(0.018, 0.026) > 1.5 - severity))
    elif phantom.severity is None:
        mask = np.zeros(shape, bool)
    else:
        size, tall = rng.uniform(0.12, 0.17), 0.7 + 0.45 * severity
        mask = blob(np.add(centre, rng.uniform(-0.06, 0.06, 2)).tolist(), (size * tall, size / tall), 0.1 * severity)
        echo[mask] = (-24 + 8 * severity + 6 * severity * field(0.014, 0.014))[mask]
        loss[mask] += (45 * severity - 18) / rows
    if rng.random() < 0.4:  # poor contact or a bone, in either class
        loss += 60 / rows * (np.abs(x - width * rng.choice([0.03, 0.97])) < rng.uniform(0.04, 0.1)) * (y < 0.4)

    amplitude = 10 ** ((echo - ndimage.gaussian_filter1d(loss.cumsum(0), 2, axis=1)) / 20)
    beam = (0, 0.6, phantom.beam_width)
    scatterers = ndimage.gaussian_filter(amplitude * rng.standard_normal((2, *shape)), beam)
    envelope = np.hypot(*scatterers) * np.sqrt(2 * np.pi * beam[1] * beam[2]) + 0.004 * rng.rayleigh(size=shape)
    decibels = ndimage.gaussian_filter(20 * np.log10(envelope), 0.6) + phantom.gain_db
    return np.clip((decibels + 40) * 255 / 55, 0, 255).astype(np.uint8), mask
