"""From a start to a finished contour: the stopping function, and the rule for the number of iterations."""

import numpy as np
from scipy import ndimage

from sonocad.contour import itk
from sonocad.contour.settings import Settings
from sonocad.contour.shapes import dice, rim, signed_distance

ROUND = 20
SETTLED = 0.995
"""A contour has converged when it has this Dice with itself one round earlier."""


def iteration_count(start_area: float, rough_area: float) -> int | None:
    """Equations 27 to 29, with the error read as an absolute fraction. None means until convergence."""
    error = abs(start_area - rough_area) / rough_area
    return 20 if error <= 0.09 else 30 if error <= 0.12 else None


def refine(image: np.ndarray, start: np.ndarray, rough: np.ndarray, settings: Settings) -> np.ndarray:
    """The level-set function that `start` evolves to. `rough` is the thresholded lesion."""
    from sonocad.contour import level_set  # Numba is slow to import.

    phi = signed_distance(start)
    if not settings.evolve:
        return phi
    strength = ndimage.gaussian_gradient_magnitude(image, settings.sigma, mode="nearest")
    # Equation 14 depends on the unit of intensity, so the lesion's own border sets that unit.
    unit = max(np.median(strength[rim(rough)]), 0.01 * strength.max(), 1e-9)
    stopping = 1 / (1 + settings.edge_gain * strength / unit)
    pressure = settings.balloon * float(np.sqrt(np.pi / start.sum()))
    evolve = itk.evolve if settings.engine == "itk" else level_set.evolve
    count = iteration_count(start.sum(), rough.sum())
    if count:
        return evolve(phi, stopping, pressure=pressure, iterations=count)
    for done in range(0, settings.max_iterations, ROUND):
        before = phi < 0
        phi = evolve(phi, stopping, pressure=pressure, iterations=min(ROUND, settings.max_iterations - done))
        if phi.min() >= 0 or dice(before, phi < 0) >= SETTLED:
            break
    return phi
