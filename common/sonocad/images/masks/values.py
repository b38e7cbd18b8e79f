"""Which pixels of a label map are the object. A label is a grey level, a palette index or a colour 0xRRGGBB."""

import numpy as np

from sonocad.images.faults import Unusable
from sonocad.images.masks.choice import Choice, several_labels
from sonocad.images.scan import Decoded

_NOISE = 0.06  # the share of the brightest value by which JPEG disturbs a flat patch
_MOST_SPECKLE = 0.002  # the share of drawn pixels that may be peaks far from every label, as tissue has many


def select_label(mask: Decoded, choice: Choice) -> np.ndarray:
    """The (frame, row, column) pixels of the chosen label, or of the only one."""
    from scipy import ndimage

    pixels, edge_limit = _stored_labels(mask, choice)
    codes, labels, soft = _crisp(pixels, lossy=mask.lossy)
    label, colour = choice.label, pixels.shape[-1] == 3
    if labels and isinstance(label, str):
        raise Unusable(f"holds numbers, not names such as {label}; add {choice.taking(f'{labels[0]:.0f}')}")
    if labels and label is None and mask.lossy and pixels.max() < 32:
        raise Unusable("is a JPEG of class numbers, which JPEG alters; save it as PNG, or add --mask-value 1")
    if len(labels) > 1 and label is None:
        names = [f"0x{code:06x}" if colour else f"{code:g}" for code in labels]
        raise several_labels(names, names)
    if label is None or isinstance(label, str) or (choice.takes_any and not colour and labels in ([1], [255], [65535])):
        region = codes != 0
    else:
        inexact = mask.lossy or (mask.alpha is not None and mask.indices is None and mask.alpha.max() < 255)
        region = np.isin(codes, [code for code in labels if _same(code, label, colour, inexact)] if label else 0)
    in_doubt = mask.affine is None and len(labels) == 1 and label != 0 and not (choice.as_drawn or region.all())
    if in_doubt and _edge_share(region) > edge_limit:
        remedy = f"add {choice.taking('0')} to take the other side, or {choice.option('as-drawn')} to keep this one"
        raise Unusable(f"looks inverted, since its label runs along the picture's edge; {remedy}")
    if soft and len(labels) > 1:  # the soft edge of a bright label passes through the darker ones
        region = ndimage.binary_opening(region, np.ones((1, 2, 2)))
    return fill_or_refuse_outline(region, choice, others=(codes != 0) & ~region if label else None)


def fill_or_refuse_outline(region: np.ndarray, choice: Choice, others: np.ndarray | None = None) -> np.ndarray:
    """Refuse a region that encloses more background than its own area, unless `choice` says what it is."""
    from scipy import ndimage

    box = region.any(1).sum(1) @ region.any(2).sum(1)
    if choice.as_drawn or (2 * np.count_nonzero(region) >= box and not choice.filled):
        return region
    filled = np.array([ndimage.binary_fill_holes(plane) if plane.any() else plane for plane in region])
    if not choice.filled and np.count_nonzero(filled if others is None else filled & ~others) > 2 * region.sum():
        remedy = f"add {choice.option('filled')} to fill it, or {choice.option('as-drawn')} if it is a wall or ring"
        raise Unusable(f"is a hollow line; {remedy}")
    return filled if choice.filled else region


def _stored_labels(mask: Decoded, choice: Choice) -> tuple[np.ndarray, float]:
    """The (frame, row, column, channel) values that hold the labels, and how much of the edge a label may cover."""
    pixels, indices, limit = mask.pixels, mask.indices, 2 / 3
    if indices is not None:
        black = pixels.max(axis=-1) == 0
        if black.any() and not black[indices == 0].any():  # index 0 and the colour black dispute the background
            if _edge_share(black) > limit or (choice.label == 0 and _edge_share(~black) > limit):
                return pixels, limit
            limit = 1 / 3
        shades = choice.label is None and pixels.shape[-1] == 1 and len(np.unique(indices)) > 2 and limit > 1 / 2
        if not shades and (choice.takes_any or choice.label == 0 or choice.label in np.unique(indices).tolist()):
            return indices[..., None], limit
        return pixels * (indices != 0)[..., None], limit
    if mask.alpha is not None and mask.alpha.min() < 255 and mask.alpha.any():  # undo the laying on black
        pixels = np.rint((pixels if pixels.any() else mask.alpha[..., None]) * (255 / mask.alpha.max()))
    if pixels.dtype.kind == "f":  # whole numbers that were stored with a scale factor come back slightly off
        pixels = np.nan_to_num(pixels)
        if pixels.max() > 0.9 and np.abs(pixels - np.rint(pixels)).max() < 0.1:
            pixels = np.rint(pixels)
    return pixels, limit


def _crisp(pixels: np.ndarray, *, lossy: bool) -> tuple[np.ndarray, list[float], bool]:
    """Each pixel's label, the labels, and whether edges were soft, so that pixels took the nearest label."""
    from scipy import ndimage

    codes = _codes(pixels)
    present = np.unique(codes[codes != 0])
    if len(present) < (2 if lossy else 4):
        return codes, present.tolist(), False
    brightness = pixels.sum(axis=-1, dtype=np.float32)
    is_peak = (brightness == ndimage.maximum_filter(brightness, (1, 3, 3))) & (codes != 0)
    peaks = np.unique(codes[is_peak])
    if not lossy and len(present) - len(peaks) < max(3, len(peaks)):  # a blend lies on a slope, never on a peak
        return codes, present.tolist(), False
    shades, top = pixels.astype(np.float32), float(pixels.max())
    width, flatness, apart = (5, _NOISE * top, 0.2 * top) if lossy else (3, 0, _NOISE * top)
    spread = ndimage.morphological_gradient(shades, (1, width, width, 1)).max(axis=-1)
    flat, labels = shades[(spread <= flatness) & (shades.max(axis=-1) > apart)], []
    while len(flat):  # the labels are the commonest colours of the flat patches
        _, first, counts = np.unique(_codes(flat), return_index=True, return_counts=True)
        labels.append(flat[first[counts.argmax()]])
        flat = flat[np.abs(flat - labels[-1]).max(axis=-1) > apart]
    colours = np.array([0 * shades[0, 0, 0], *(labels or [shades[brightness == brightness.max()][0]])])
    distances = np.array([np.abs(shades - colour).max(axis=-1) for colour in colours])
    speckle = np.count_nonzero(is_peak & (distances.min(axis=0) > 0.2 * top))
    has_fringes = lossy and pixels.shape[-1] == 3  # JPEG keeps colours at half the resolution
    if not has_fringes and speckle > max(4, _MOST_SPECKLE * np.count_nonzero(codes)):
        raise Unusable("holds the grey levels of a picture, not labels; save the region in white on black")
    nearest = np.argmin([np.square(shades - colour).sum(axis=-1) for colour in colours], axis=0)
    return _codes(colours)[nearest], sorted(_codes(colours[1:]).tolist()), True


def _codes(colours: np.ndarray) -> np.ndarray:
    return colours[..., 0] if colours.shape[-1] == 1 else colours.astype(np.int64) @ [1 << 16, 1 << 8, 1]


def _same(code: float, label: int, colour: bool, inexact: bool) -> bool:
    """Whether a stored label is the chosen one. A grey level and the colour of that grey are the same."""
    found = _channels(int(code)) if colour else np.full(3, code)
    misses = min(np.abs(found - _channels(label)).max(), np.abs(found - label).max())
    return bool(misses <= (_NOISE * found.max() if inexact else 0))


def _channels(code: int) -> np.ndarray:
    return np.array([code >> 16, code >> 8 & 255, code & 255])


def _edge_share(region: np.ndarray) -> float:
    return float(np.concatenate([region[:, [0, -1]].ravel(), region[:, :, [0, -1]].ravel()]).mean())
