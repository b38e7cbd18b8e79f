"""How the kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_njit: Any = numba.njit  # Its annotations leave out some options.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def helper(function: Callable) -> Any:
    """A function for kernels to call. It allocates nothing, so it need not count references to its arrays."""
    return _njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)


def kernel(function: Callable) -> Any:
    """A function for Python to call, which runs without the interpreter's lock and is cached on disk."""
    # Numba watches only the kernel's own file, and would go on running old helpers after an upgrade. The cache's
    # files are named after the function, so its name gets a digest of them all.
    function.__qualname__ += "_" + hashlib.sha256(_SOURCES).hexdigest()[:12]
    compiled = _njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # With no folder to write to, each process compiles for itself.
        compiled.enable_caching()
    return compiled
