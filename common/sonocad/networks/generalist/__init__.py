"""The generalist: a frozen vision transformer, small decoders that find and redraw a target, and heads on both."""

from sonocad.networks.generalist.inferer import GeneralistInferer
from sonocad.networks.generalist.model import Generalist

__all__ = ["Generalist", "GeneralistInferer"]
