"""Masks as the page exchanges them: pairs of a value and the number of pixels that have it, row by row."""

import math
from typing import Any

import numpy as np

from sonocad.errors import Refusal


def to_runs(mask: np.ndarray) -> list[int]:
    flat = mask.astype(np.uint8).ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return np.column_stack([flat[starts], np.diff(starts, append=flat.size)]).ravel().tolist()


def from_runs(runs: Any, shape: tuple[int, ...], *, structures: int = 255) -> np.ndarray:
    """Unpack a mask of uint8. Runs that do not fill `shape`, or have a value above `structures`, are refused."""
    whole = isinstance(runs, list) and len(runs) % 2 == 0 and all(isinstance(n, int) and n >= 0 for n in runs)
    if not whole or sum(runs[1::2]) != math.prod(shape) or max(runs[::2]) > structures:
        raise Refusal("The mask does not fit this scan or its structures. Reload the page.")
    return np.repeat(np.array(runs[::2], np.uint8), runs[1::2]).reshape(shape)
