"""Small models on features, fitted in closed form or by scikit-learn, and stored as tensors."""

from sonocad.heads.kernel import KernelRidge
from sonocad.heads.logistic import Logistic
from sonocad.heads.projection import Projection

__all__ = ["KernelRidge", "Logistic", "Projection"]
