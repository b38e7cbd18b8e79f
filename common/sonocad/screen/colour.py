"""Colour on a scan: Doppler flow, and the ink of coloured calipers."""

import numpy as np

from sonocad.screen.filters import above, bounds, clusters, dilate, erode

_FAINTEST_INK = 14  # levels of colour; JPEG leaves less than this on grey tissue


def find_flow(pixels: np.ndarray, *, reach: int) -> np.ndarray:
    """Return the colour within ``reach`` of Doppler flow, which shades from red to yellow or blue to cyan."""
    found = np.zeros(pixels.shape[1:], bool)
    if len(pixels) == 1:
        return found
    for high, low in (pixels[0], pixels[2]), (pixels[2], pixels[0]):
        chroma = above(high, low)
        coloured = chroma > 80
        if not coloured.any():
            continue
        near = bounds(coloured, margin=reach + 6)
        chroma, coloured = chroma[near], coloured[near]
        hue = np.zeros_like(chroma)
        hue[coloured] = (255.0 * above(pixels[1][near], low[near])[coloured] / chroma[coloured]).clip(max=255)
        shaded = (above(dilate(hue, 2, 2), ~dilate(~hue * coloured, 2, 2)) > 130) & erode(coloured, 1, 1)
        if shaded.any():
            found[near] |= dilate(dilate(shaded, reach, reach) & (chroma > 30), 5, 5)
    return found


def find_coloured_ink(pixels: np.ndarray) -> np.ndarray:
    """Return the strength of colour in thin yellow, green and cyan marks, and 0 elsewhere, as (row, column).

    Such a caliper may be no brighter than the tissue, and JPEG smears its shape, so its colour has to find it. Flow
    has these hues only beside red or blue, or in thick patches.

    Args:
        pixels: uint8 (channel, row, column).
    """
    ink = np.zeros(pixels.shape[1:], np.uint8)
    if len(pixels) == 1:
        return ink
    red, green, blue = pixels
    strength = above(green, np.minimum(red, blue))
    if strength.max() <= _FAINTEST_INK:
        return ink
    # A tinted scan has a colour that follows its brightness.
    tissue = green[::8, ::8] > 40
    tint = np.median(strength[::8, ::8][tissue] / green[::8, ::8][tissue]) if tissue.any() else 0
    if tint > 0.03:
        strength = above(strength, (green * np.float32(min(1.3 * tint, 1))).astype(np.uint8))
    for window in clusters(strength > _FAINTEST_INK, rows=4, columns=4):
        own = strength[window]
        if own.max() <= _FAINTEST_INK + 3:
            continue
        red_or_blue = above(np.maximum(red[window], blue[window]), green[window]) > 45
        if red_or_blue.sum() < 4 and not erode(own > 100, 2, 2).any():
            ink[window] = own * (own > _FAINTEST_INK)
    return ink
