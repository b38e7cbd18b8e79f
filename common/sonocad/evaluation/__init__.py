"""Figures with intervals and baselines. It imports nothing, so that the audit can use `bootstrap` without PyTorch."""
