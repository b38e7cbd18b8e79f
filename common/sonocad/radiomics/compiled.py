"""How the kernels are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

EPSILON = 2.0**-52
"""What PyRadiomics adds under logarithms and to divisors. It shows in the sixth digit when a grey level is rare."""


def kernel(function: Function) -> Function:
    """Compile on first use, release Python's lock, and keep the machine code on disk.

    There is no `fastmath`, since rounding decides bins. A kernel calls only kernels of its own file, because
    Numba's cache does not notice changes to others.
    """
    jit: Any = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        return jit()(function)
