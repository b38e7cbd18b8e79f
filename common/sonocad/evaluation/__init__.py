"""Figures with intervals and baselines."""

from pkgutil import resolve_name
from typing import Any

_LAZY = {"score": "scoring", "score_outline": "outlines"}


def __getattr__(name: str) -> Any:
    """Import these on first use. They need PyTorch, and the audit uses `bootstrap` without it."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_LAZY[name]}:{name}")
