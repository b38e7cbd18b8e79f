"""The base class of every model, and the parts of networks that several studies share."""

from sonocad.networks.decision import Decision
from sonocad.networks.inferer import StagesInferer
from sonocad.networks.model import Model, Output, Sizes, task_sizes

__all__ = ["Decision", "Model", "Output", "Sizes", "StagesInferer", "task_sizes"]
