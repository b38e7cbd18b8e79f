"""Figures with intervals and baselines."""

from sonocad.evaluation.outlines import score_outline
from sonocad.evaluation.scoring import score

__all__ = ["score", "score_outline"]
