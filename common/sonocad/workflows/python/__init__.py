"""The Python interface, which the package gives as `load`, `train`, `evaluate` and `check`."""

from sonocad.workflows.python.commands import check, evaluate, load, train

__all__ = ["check", "evaluate", "load", "train"]
