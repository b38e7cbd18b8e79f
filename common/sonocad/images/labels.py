"""Telling a mask's real labels from the values that smoothing and JPEG leave along its edges."""

import numpy as np

from sonocad.images.faults import Unusable
from sonocad.images.scan import Decoded

_FEW = 8  # more values than this in a lossless file suggest soft edges
_LABEL_MAP_PEAK = 32  # whole numbers below this are class numbers, never shades
_FLAT, _SAME = 0.06, 0.2  # shares of the peak: the spread within a flat patch, and within one label


def foreground(mask: Decoded, value: int | None) -> np.ndarray:
    """The (frame, row, column) pixels of the mask's one label, or of the label `value`.

    A label is a grey level, an index into a palette, or a colour as the number 0xRRGGBB.
    """
    pixels = mask.pixels
    if mask.indices is not None and value is not None and (mask.indices == value).any():
        return mask.indices == value
    if not pixels.any():  # drawn in black: only opacity or the palette index sets it off
        hidden = (layer for layer in (mask.alpha, mask.indices) if layer is not None and np.ptp(layer))
        pixels = next(hidden, pixels[..., 0])[..., None]
    codes = _codes(pixels)
    present = np.unique(codes[codes != 0])
    if len(present) == 0:
        return codes != 0
    labels = _real_labels(pixels, codes, present, lossy=mask.lossy)
    if value is None:
        if len(labels) > 1:
            raise Unusable(f"has several labels ({_names(mask, labels)}); set mask_value to the one to use")
        chosen = 0
    elif _is_binary_beside(value, labels, indexed=mask.indices is not None):
        chosen = 0
    else:
        wanted = [value >> 16, value >> 8 & 255, value & 255] if pixels.shape[-1] == 3 else [value]
        # Laid on black, a half-transparent colour has come out darker than it was drawn.
        opacity = 1 if mask.alpha is None else mask.alpha.max() / 255
        misses = np.minimum(*(np.abs(labels - np.rint(np.multiply(wanted, own))).max(axis=-1) for own in (1, opacity)))
        chosen = int(misses.argmin())
        if misses[chosen] > (_FLAT * labels.max() if mask.lossy else 0):
            return codes == value if len(labels) > 1 and not mask.lossy else np.zeros(codes.shape, bool)
    if len(present) == 1 or (len(labels) > 1 and not mask.lossy):
        return codes == _codes(labels)[chosen]
    return _nearest(pixels, labels, chosen)


def _is_binary_beside(value: int, labels: np.ndarray, *, indexed: bool) -> bool:
    """Whether a mask has one label, of another kind than `value`. One of the same kind merely lacks that label."""
    (code, *others), coloured = _codes(labels), labels.shape[-1] == 3
    if others or (indexed and value != 1):
        return False
    if value >= _LABEL_MAP_PEAK:
        return not coloured and value >= 255 and code in (1, 255, 65535)
    return not indexed if coloured else 127 <= code <= 255 or code == 65535  # from 127 if half transparent


def _codes(colours: np.ndarray) -> np.ndarray:
    return colours[..., 0] if colours.shape[-1] == 1 else colours.astype(np.int64) @ [1 << 16, 1 << 8, 1]


def _real_labels(pixels: np.ndarray, codes: np.ndarray, present: np.ndarray, *, lossy: bool) -> np.ndarray:
    """The (label, channel) colours that were drawn."""

    def colours(chosen: np.ndarray) -> np.ndarray:
        return np.array([pixels.reshape(-1, pixels.shape[-1])[(codes == c).argmax()] for c in chosen], float)

    if pixels.shape[-1] == 1 and not lossy and present[-1] < _LABEL_MAP_PEAK and not (present % 1).any():
        return present[:, None].astype(float)
    if len(present) == 1:
        return colours(present)
    if lossy or len(present) > _FEW:
        return _flat_colours(pixels.astype(np.float32), width=5 if lossy else 3)

    from scipy import ndimage

    # A blend never fills a patch, and somewhere it borders on something brighter.
    brightness, window = pixels.sum(axis=-1, dtype=np.float32), (1, 3, 3)
    brightest = ndimage.maximum_filter(brightness, window)
    solid = np.isin(present, codes[brightest == ndimage.minimum_filter(brightness, window)])
    return colours(present[solid | ~np.isin(present, codes[brightest > brightness])])


def _flat_colours(pixels: np.ndarray, *, width: int) -> np.ndarray:
    """The distinct colours of the flat patches, most common first, without the background."""
    from scipy import ndimage

    peak = np.abs(pixels).max()
    spread = ndimage.morphological_gradient(pixels, (1, width, width, 1)).max(axis=-1)
    flat = pixels[(spread <= _FLAT * peak) & (np.abs(pixels).max(axis=-1) > _SAME * peak)]
    labels = []
    while len(flat):
        _, first, counts = np.unique(_codes(flat), return_index=True, return_counts=True)
        labels.append(flat[first[counts.argmax()]])
        flat = flat[np.abs(flat - labels[-1]).max(axis=-1) > _SAME * peak]
    if not labels:  # too thin to have a flat patch
        every = pixels.reshape(-1, pixels.shape[-1])
        labels.append(every[np.abs(every).sum(axis=-1).argmax()])
    return np.array(labels, float)


def _nearest(pixels: np.ndarray, labels: np.ndarray, chosen: int) -> np.ndarray:
    """The pixels that are closer to the chosen label than to black or to any other."""
    distances = [np.square(pixels - colour).sum(axis=-1) for colour in (*labels.astype(np.float32), np.float32(0))]
    nearest = np.argmin(distances, axis=0) == chosen
    if len(labels) == 1:
        return nearest

    from scipy import ndimage

    # The edge of a bright label passes through the shades of the darker ones.
    return ndimage.binary_opening(nearest, np.ones((1, 2, 2)))


def _names(mask: Decoded, labels: np.ndarray) -> str:
    codes = np.sort(_codes(labels))
    if mask.indices is not None and mask.pixels.any():
        names = [str(index) for index in np.unique(mask.indices[np.isin(_codes(mask.pixels), codes)])]
    elif labels.shape[-1] == 3:
        names = [f"{code} for colour #{code:06x}" for code in codes]
    else:
        names = [f"{code:g}" for code in codes]
    return ", ".join(names[:_FEW] + ["..."] * (len(names) > _FEW))
