"""The generalist's stages."""

from sonocad.training.generalist.bench import Bench
from sonocad.training.generalist.decoders import DecoderLoss, MemberBatches
from sonocad.training.generalist.heads import fit_heads
from sonocad.training.generalist.stages import stages
from sonocad.training.generalist.tuning import TuningViews

__all__ = ["Bench", "DecoderLoss", "MemberBatches", "TuningViews", "fit_heads", "stages"]
