"""Reading a bundle: its configs, the user's settings and its trained model."""

from sonocad.bundle.config import Components, Config
from sonocad.bundle.locate import bundle_names, locate_bundle
from sonocad.bundle.runtime import best_device, find_root
from sonocad.bundle.weights import load_weights, open_model

__all__ = [
    "Components",
    "Config",
    "best_device",
    "bundle_names",
    "find_root",
    "load_weights",
    "locate_bundle",
    "open_model",
]
