"""`sonocad features`. It stands apart from `workflows` so that it need not import PyTorch."""

from sonocad.features.table import write_features

__all__ = ["write_features"]
