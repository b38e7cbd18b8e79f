"""Importing PyTorch and MONAI in a third of the usual time.

`import monai` imports each of MONAI's modules, and with them every optional library that is installed. Python's
garbage collector meanwhile searches the new objects again and again, though all of them are there to stay.
"""

import gc
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_DEFERRED = (
    "matplotlib",
    "matplotlib.pyplot",
    "pandas",
    "scipy.signal",
    "sklearn",
    "sklearn.linear_model",
    "sklearn.metrics",
    "torch.distributed.optim",
    "torchvision",
    "torchvision.models",
    "torchvision.models.feature_extraction",
)
"""Slow modules that MONAI and Ignite import at once, and use only inside some of their functions."""


@contextmanager
def slow_imports(*, monai: bool = True) -> Iterator[None]:
    """Pause the garbage collector, and keep it away from what the block imports. With `monai`, that comes first."""
    modules = len(sys.modules)
    gc.disable()
    try:
        if monai and "monai" not in sys.modules:
            _import_monai()
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        gc.enable()


def _import_monai() -> None:
    """Import MONAI, but its slow optional libraries only when it first uses them. All its features still work."""
    import torch  # noqa: F401

    sys.modules.update({name: _Deferred(name) for name in _DEFERRED if name not in sys.modules})
    try:
        import monai  # noqa: F401
    finally:
        _withdraw()


class _Deferred(ModuleType):
    """Stands for a module, or for a name in it, and imports that on its first real use."""

    __file__ = ""  # MONAI takes a module without one for a missing package.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        still_importing = any(isinstance(sys.modules.get(module), _Deferred) for module in _DEFERRED)
        return _Deferred(f"{self.__name__}.{name}") if still_importing else getattr(self._real(), name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._real()(*arguments, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return self._real()[key]

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._real())

    def _real(self) -> Any:
        _withdraw()
        return pkgutil.resolve_name(self.__name__)


def _withdraw() -> None:
    for name in _DEFERRED:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]
