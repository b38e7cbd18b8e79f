"""The model contract, and each study's network."""

from sonocad.networks.decision import Decision
from sonocad.networks.inferer import MirrorInferer, StagesInferer
from sonocad.networks.model import Model, Output, Sizes, task_sizes

__all__ = ["Decision", "MirrorInferer", "Model", "Output", "Sizes", "StagesInferer", "task_sizes"]
