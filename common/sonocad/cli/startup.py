"""Importing PyTorch and MONAI in a third of the usual time.

`import monai` imports each of MONAI's modules, and with them every optional library that is installed. Python's
garbage collector meanwhile searches the new objects again and again, though all of them are there to stay.

Both remedies change the whole process, so only a command may use them. The Python interface never imports this module.
"""

import gc
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_DEFERRED = ("matplotlib", "pandas", "scipy.signal", "sklearn", "torch.distributed.optim", "torchvision")
"""Slow packages that MONAI and Ignite import at once, and use only inside some of their functions."""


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

    finder = _Finder([name for name in _DEFERRED if name not in sys.modules and find_spec(name)])
    sys.meta_path.insert(0, finder)
    try:
        import monai  # noqa: F401
    finally:
        finder.withdraw()


class _Finder:
    """An import hook that gives a `_Deferred` for each of some packages, and for each module in them."""

    def __init__(self, packages: list[str]) -> None:
        self._prefixes = tuple(f"{name}." for name in packages)
        self._given: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if f"{name}.".startswith(self._prefixes) else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        self._given.append(spec.name)
        return _Deferred(spec.name, self)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def withdraw(self) -> None:
        """From now on, an import gives the real module."""
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            for name in reversed(self._given):
                del sys.modules[name]
                parent, _, child = name.rpartition(".")
                if parent:
                    delattr(sys.modules[parent], child)


class _Deferred(ModuleType):
    """Stands for a module, or for a name in it, and imports that on its first real use."""

    __file__ = ""  # MONAI takes a module without one for a missing package.

    def __init__(self, name: str, finder: _Finder) -> None:
        super().__init__(name)
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._finder in sys.meta_path:
            return _Deferred(f"{self.__name__}.{name}", self._finder)
        return getattr(self._real(), name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._real()(*arguments, **keywords)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._real())

    def _real(self) -> Any:
        self._finder.withdraw()
        return pkgutil.resolve_name(self.__name__)
