"""Whole jobs. The command line and `python -m monai.bundle run` both come here with a bundle's config."""

from sonocad.workflows.check import check
from sonocad.workflows.compare import compare
from sonocad.workflows.demo import demo
from sonocad.workflows.evaluate import evaluate
from sonocad.workflows.predict import predict
from sonocad.workflows.train import train
from sonocad.workflows.vary import vary

__all__ = ["check", "compare", "demo", "evaluate", "predict", "train", "vary"]
