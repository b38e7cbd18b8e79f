"""The distance-regularised level set: equations 25 and 26 of the parotid MRI study."""

import math
from contextlib import suppress

import numba
import numpy as np

WIDTH = 1.5
"""Epsilon, the half-width of the Dirac function."""
LENGTH = 0.6
"""Lambda, the weight of the geodesic length."""
REGULARITY = 0.2
"""Mu, the weight of the distance penalty."""
TIME_STEP = 10
"""Tau. An explicit step is stable only up to about 1 with these weights, so an iteration takes that many."""
BAND = 2.5
"""Phi is clipped here. The penalty conserves its sum, so a full distance function would anchor the contour."""


def evolve(phi: np.ndarray, stopping: np.ndarray, *, pressure: float, iterations: int) -> np.ndarray:
    """Advance `phi`, negative inside. `pressure` is -nu / lambda: it pushes outward, in units of curvature."""
    phi, stopping = np.ascontiguousarray(phi, float), np.ascontiguousarray(stopping, float)
    return advance(phi, stopping, LENGTH, -LENGTH * pressure, REGULARITY, WIDTH, BAND, iterations * TIME_STEP)


@numba.njit(nogil=True, error_model="numpy")
def advance(
    phi: np.ndarray, g: np.ndarray, length: float, area: float, regularity: float, width: float, band: float, steps: int
) -> np.ndarray:
    """phi += delta(phi) (length div(g n) + area g) + regularity div(grad phi - n), where n is the unit normal.

    Both divergences are differences of fluxes through the cells' faces, and nothing flows through the border.
    """
    rows, columns = phi.shape
    phi = np.minimum(np.maximum(phi, -band), band)
    geodesic, regular = np.empty_like(phi), np.empty_like(phi)
    for _ in range(steps):
        geodesic[:] = 0.0
        regular[:] = 0.0
        _add_fluxes(phi, g, geodesic, regular)
        _add_fluxes(phi.T, g.T, geodesic.T, regular.T)
        for i in range(rows):
            for j in range(columns):
                change = regularity * regular[i, j]
                if abs(phi[i, j]) < width:
                    dirac = (1 + math.cos(math.pi * phi[i, j] / width)) / (2 * width)
                    change += dirac * (length * geodesic[i, j] + area * g[i, j])
                phi[i, j] = min(max(phi[i, j] + change, -band), band)
    return phi


@numba.njit(nogil=True, error_model="numpy")
def _add_fluxes(phi: np.ndarray, g: np.ndarray, geodesic: np.ndarray, regular: np.ndarray) -> None:
    """Add what passes between each cell and its right-hand neighbour."""
    rows, columns = phi.shape
    for i in range(rows):
        above, below = max(i - 1, 0), min(i + 1, rows - 1)
        for j in range(columns - 1):
            across = phi[i, j + 1] - phi[i, j]
            along = ((phi[below, j] + phi[below, j + 1]) - (phi[above, j] + phi[above, j + 1])) / 4
            # The constant keeps rounding errors from giving a flat spot a direction.
            normal = across / math.sqrt(across * across + along * along + 1e-2)
            flux = normal * (g[i, j] + g[i, j + 1]) / 2
            geodesic[i, j] += flux
            geodesic[i, j + 1] -= flux
            regular[i, j] += across - normal
            regular[i, j + 1] -= across - normal


with suppress(RuntimeError):  # With no folder to write to, each process compiles for itself.
    advance.enable_caching()
