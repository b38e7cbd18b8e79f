"""Replace drawn dots with the speckle beside them."""

import numpy as np
from scipy import ndimage

from sonocad.screen.dots.chains import Chain
from sonocad.screen.dots.detection import LUMA, OFFSETS, RADII, Plane

_SEARCH = 18
_SHIFTS = np.mgrid[-_SEARCH : _SEARCH + 1 : 2, -_SEARCH : _SEARCH + 1 : 2].reshape(2, -1).T
_TILE = 12
_MARGIN = 2 * _SEARCH


def paint_out(image: np.ndarray, chains: list[Chain]) -> np.ndarray:
    """A copy of a float (channel, row, column) image from 0 to 255, without the chains' dots."""
    points = np.vstack([chain.points for chain in chains]).astype(int)
    low, high = np.maximum(points.min(axis=0) - _MARGIN, 0), points.max(axis=0) + _MARGIN
    box = np.s_[..., low[0] : high[0], low[1] : high[1]]
    painted = image.copy()
    crop = painted[box]
    hole = ndimage.maximum_filter(np.any([_ink(chain)[box] for chain in chains], axis=0), 3)
    if any(chain.coloured for chain in chains):
        smear = _remove_colour_halo(crop, hole)
        hole |= ndimage.maximum_filter(_specks(crop.mean(axis=0), smear), 3)
    _fill(crop, hole)
    _calm_ringing(crop, hole)
    return painted


def _stamp(chain: Chain, where: np.ndarray) -> np.ndarray:
    shape = chain.plane.values.shape
    places = np.rint(chain.points).astype(int)[:, None] + OFFSETS[where]
    mask = np.zeros(shape, dtype=bool)
    mask[tuple(np.clip(places, 0, np.array(shape) - 1).reshape(-1, 2).T)] = True
    return mask


def _ink(chain: Chain) -> np.ndarray:
    """The typical dot at every place, and any ink beside it that the typical dot misses."""
    typical = (chain.opacity > (0.5 if chain.coloured else 0.3)) & (RADII < 4)
    floor = 0.6 * chain.level if chain.coloured else chain.level - 20
    reach = 6 if chain.coloured else 5 if chain.solid else RADII[typical].max(initial=0) + 2
    return _stamp(chain, typical | (RADII == 0)) | (_stamp(chain, reach >= RADII) & (chain.plane.values >= floor))


def _remove_colour_halo(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """JPEG smears a dot's colour over its block of 16 px. Restore the scan's colour, and return the smear."""
    luma = np.tensordot(LUMA, image, 1)
    colour = image - luma
    zone = ndimage.maximum_filter(hole, 57)
    tissue = ~hole & (luma > 20)
    tint = np.median(colour[:, tissue][:, ::7] / luma[tissue][::7], axis=1) if tissue.any() else np.zeros(3)
    plain = luma * (1 + tint[:, None, None])
    departure = np.abs(image - plain).max(axis=0)
    flow = ndimage.maximum_filter(ndimage.minimum_filter((departure > 40) & ~hole, 5), 9)
    zone &= ~flow & (departure > 0.01)
    image[:, zone] = plain[:, zone]
    return zone & ~hole & (departure > 3)


def _specks(grey: np.ndarray, smear: np.ndarray) -> np.ndarray:
    """A small dot can lose its colour to the smear, and stay behind in it as a grey speck."""
    ring = Plane(grey).ring(np.argwhere(smear), 2)
    specks = np.zeros_like(smear)
    specks[smear] = (grey[smear] > ring[:, -4] + 20) | (grey[smear] < ring[:, 3] - 20)
    return specks


def _fill(image: np.ndarray, hole: np.ndarray) -> None:
    """Copy into each hole the nearby patch whose rim fits best, and blend away the seam."""
    labels, _ = ndimage.label(hole, np.ones((3, 3)))
    pixels = np.argwhere(hole)
    parts = labels[hole]
    # Merged dots are filled tile by tile, since no one patch fits a long stroke.
    tiles = (pixels // _TILE) @ [image.shape[2], 1] * (np.bincount(parts) > _TILE**2)[parts]
    keys = parts * hole.size + tiles
    if tiles.any():  # A tile's rim then runs through the hole, and needs a first guess there.
        known = ndimage.gaussian_filter(~hole * np.float32(1), 2.5)[hole]
        image[:, hole] = ndimage.gaussian_filter(image * ~hole, (0, 2.5, 2.5))[:, hole] / np.maximum(known, 1e-9)
    pad = _SEARCH + 2
    padded = np.pad(image, ((0, 0), (pad, pad), (pad, pad)), mode="reflect")
    within = np.pad(np.ones_like(hole), pad).ravel()
    stride = np.array([padded.shape[2], 1])
    flat, unknown = padded.reshape(len(image), -1), np.pad(hole, pad, mode="reflect").ravel()
    grey, shifts, beside = flat.mean(axis=0), _SHIFTS @ stride, OFFSETS[RADII < 1.5] @ stride
    for key in np.unique(keys):
        places = pixels[keys == key] + pad
        inner = places @ stride
        rim = np.setdiff1d(inner[:, None] + beside, inner)
        rim = rim[within[rim]]
        inked = unknown.take(np.concatenate([inner, rim])[:, None] + shifts).sum(axis=0)
        usable = shifts[inked == inked.min()]
        difference = grey[usable[:, None] + rim] - grey[rim]
        shift = usable[np.argmin(difference.var(axis=1) + 0.2 * difference.mean(axis=1) ** 2)]
        rows, columns = np.divmod(rim, stride[0])
        weights = ((places[:, :1] - rows) ** 2 + 0.5 * (places[:, 1:] - columns) ** 2) ** -2.0
        seam = (flat[:, rim] - flat[:, rim + shift]) @ (weights / weights.sum(axis=1, keepdims=True)).T
        flat[:, inner] = flat[:, inner + shift] + seam
    image[:, hole] = flat.reshape(padded.shape)[:, pad:-pad, pad:-pad][:, hole]


def _calm_ringing(image: np.ndarray, hole: np.ndarray) -> None:
    """JPEG rings around a dot. If there is more fine grain near the dots than farther off, level it."""
    near = ndimage.maximum_filter(hole, 7)
    far = ndimage.maximum_filter(hole, 25) & ~ndimage.maximum_filter(hole, 13)
    grain = image - ndimage.correlate1d(image, [0.25, 0.5, 0.25], axis=2)
    # Tissue is smooth at the scale of a chequerboard, so that is where ringing shows.
    chequer = np.abs(ndimage.correlate1d(grain[0], [-0.25, 0.5, -0.25], axis=0))
    if far.any() and (near & ~hole).any() and chequer[near & ~hole].mean() > 1.6 * chequer[far].mean():
        smooth = ndimage.gaussian_filter(image, (0, 0.5, 0.9))
        gain = chequer[far].mean() / chequer[near & ~hole].mean()
        image[:, near] = (smooth + gain / 2 * (image - smooth))[:, near]
