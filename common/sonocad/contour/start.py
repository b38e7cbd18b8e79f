"""The rough lesion, from Otsu's threshold on the working grid. The contour starts as the ellipse fitted to it."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, special
from skimage.filters import threshold_otsu

from sonocad.contour.grid import POINTS, RADIUS, REGION, SIDE
from sonocad.contour.settings import Settings
from sonocad.contour.shapes import dice, disc, fill_holes, fit_ellipse, heaviest, rim

SIGNS = {"auto": (1, -1), "bright": (1,), "dark": (-1,)}
CENTRAL = np.exp(-0.5 * (8 * RADIUS / SIDE) ** 2)
LEAST_CELLS = 40

# A candidate's log-weight: what speaks for it, and what against.
EDGE, ELLIPTIC = 12.0, 20.0
OFF_CENTRE, OFF_SIZE = 60.0, 20.0
TAIL = 5.0
"""Beyond this, the cost of being small or off centre grows only slowly, so that a clear lesion still wins."""


def rough_lesion(image: np.ndarray, settings: Settings) -> np.ndarray:
    smooth = ndimage.gaussian_filter(image, 1.0)
    return _single_threshold(smooth, settings) if settings.start == "otsu" else _consensus(smooth, settings)


def _single_threshold(image: np.ndarray, settings: Settings) -> np.ndarray:
    """The paper's start: the largest component of one of Otsu's two classes. `auto` takes the more central."""
    bright = image > threshold_otsu(image[REGION])
    central = np.average(bright, weights=CENTRAL) > bright[REGION].mean()
    is_bright = central if settings.polarity == "auto" else settings.polarity == "bright"
    return heaviest((bright == is_bright) & REGION)


def _consensus(image: np.ndarray, settings: Settings) -> np.ndarray:
    """A weighted vote among candidates.

    A loose region holds air, bone and fat too, so its one Otsu threshold seldom lies between lesion and
    surroundings. A candidate weighs more when it runs along edges, is like an ellipse, is central, and is
    of the usual size. Centred discs stand too, and win where the image shows nothing.
    """
    gradient = np.array(np.gradient(image))
    strength = np.hypot(*gradient)
    # An edge counts for at most 1, so that a stretch of skull cannot outweigh a faint but complete border.
    gradient /= strength + max(np.median(strength[REGION]), 0.1 * strength[REGION].mean(), 1e-9)
    discs = [share * SIDE / 2 > RADIUS for share in (0.4, 0.5, 0.65, 0.8, 1)]
    candidates = [*_candidates(image, settings), *discs]
    weights = special.softmax([_score(candidate, gradient, settings) for candidate in candidates])
    votes = np.tensordot(weights, candidates, 1)
    return heaviest(votes > votes.max() / 2, votes)


def _candidates(image: np.ndarray, settings: Settings) -> Iterator[np.ndarray]:
    for threshold in _thresholds(image[REGION], 3) + _thresholds(image[RADIUS < 0.3 * SIDE], 2):
        for sign in SIGNS[settings.polarity]:
            side = sign * image > sign * threshold
            # Closing makes a solid of a lesion whose rim alone enhances; opening cuts vessels and meninges off.
            solid = fill_holes(ndimage.binary_closing(side & (RADIUS < 0.55 * SIDE), disc(2)))
            for mask, radius in ((side, 1), (side, 4), (solid, 4)):
                component = heaviest(ndimage.binary_opening(mask, disc(radius)) & REGION, CENTRAL)
                if component.sum() >= LEAST_CELLS and CENTRAL[component].sum() > 0.03 * CENTRAL.sum():
                    yield component


def _thresholds(values: np.ndarray, depth: int) -> list[float]:
    """Otsu's threshold, and those of its two classes in turn."""
    if depth == 0 or len(values) < LEAST_CELLS or np.ptp(values) < 1e-6:
        return []
    middle = threshold_otsu(values)
    return [*_thresholds(values[values <= middle], depth - 1), middle, *_thresholds(values[values > middle], depth - 1)]


def _score(mask: np.ndarray, gradient: np.ndarray, settings: Settings) -> float:
    border = rim(mask)
    inward = np.array(np.gradient(ndimage.gaussian_filter(mask.astype(float), 1.5)))[:, border]
    rise = (gradient[:, border] * inward).sum(0) / (np.hypot(*inward) + 1e-9)
    edge = (np.abs(rise).mean() + max(sign * rise.mean() for sign in SIGNS[settings.polarity])) / 2
    points = POINTS[:, mask] / SIDE
    size = np.log(4 * np.sqrt(points.std(1).prod() + 1e-9) / settings.span)
    unusual = OFF_CENTRE * np.square(points.mean(1)).sum() + OFF_SIZE * min(size, 0) ** 2
    # A large candidate gets no such relief: whole heads and glands have clear borders too.
    cost = TAIL * np.log1p(unusual / TAIL) + OFF_SIZE * max(size, 0) ** 2
    return float(EDGE * edge + ELLIPTIC * dice(mask, fit_ellipse(mask)) - cost)
