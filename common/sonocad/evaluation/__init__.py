"""Figures with intervals and baselines."""

from sonocad.evaluation.scoring import score, score_outline

__all__ = ["score", "score_outline"]
