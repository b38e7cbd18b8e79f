"""The shared runner, and the parts that training configs name."""

from sonocad.training.calibration import Calibration
from sonocad.training.loader import ShardedDataLoader
from sonocad.training.losses import JointLoss, ValidationLoss
from sonocad.training.runner import Fit, check_stages, fit_model
from sonocad.training.trainer import PrepareTargets, TaskInferer, Trainer

__all__ = [
    "Calibration",
    "Fit",
    "JointLoss",
    "PrepareTargets",
    "ShardedDataLoader",
    "TaskInferer",
    "Trainer",
    "ValidationLoss",
    "check_stages",
    "fit_model",
]
