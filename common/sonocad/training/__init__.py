"""The shared runner, and the parts that training configs name."""

from sonocad.training.calibration import Calibration
from sonocad.training.losses import AuxiliaryLoss, JointLoss, ValidationLoss
from sonocad.training.runner import Fit, check_stages, fit_model, together
from sonocad.training.trainer import PrepareTargets, TaskInferer, Trainer

__all__ = [
    "AuxiliaryLoss",
    "Calibration",
    "Fit",
    "JointLoss",
    "PrepareTargets",
    "TaskInferer",
    "Trainer",
    "ValidationLoss",
    "check_stages",
    "fit_model",
    "together",
]
