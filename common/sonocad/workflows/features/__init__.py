"""`sonocad features`. It must not import PyTorch, which would slow the start of the command and of each worker."""

from sonocad.workflows.features.agreement import Robustness
from sonocad.workflows.features.table import write_features

__all__ = ["Robustness", "write_features"]
