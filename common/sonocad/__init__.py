"""Diagnostic models from ultrasound and MR scans, as MONAI bundles.

`load`, `train`, `evaluate` and `check` are the Python interface. They are imported on first use.
"""

from typing import TYPE_CHECKING, Any

from sonocad.errors import ImageError, Refusal, SonocadError

if TYPE_CHECKING:
    from sonocad.workflows.python import check, evaluate, load, train

__version__ = "0.1.0"
__all__ = ["ImageError", "Refusal", "SonocadError", "check", "evaluate", "load", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sonocad.workflows import python

    return getattr(python, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
