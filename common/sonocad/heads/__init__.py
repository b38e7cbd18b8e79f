"""Small models on features, fitted in closed form or by scikit-learn, and stored as tensors."""

from sonocad.heads.combat import ComBat
from sonocad.heads.fitted import Fitted
from sonocad.heads.forest import Forest
from sonocad.heads.kernel import KernelRidge
from sonocad.heads.logistic import Logistic
from sonocad.heads.pipeline import Classifier, Reduction
from sonocad.heads.projection import Projection
from sonocad.heads.scaler import Scaler
from sonocad.heads.selection import Selection
from sonocad.heads.spectral import SpectralEmbedding
from sonocad.heads.svm import SupportVectors

__all__ = [
    "Classifier",
    "ComBat",
    "Fitted",
    "Forest",
    "KernelRidge",
    "Logistic",
    "Projection",
    "Reduction",
    "Scaler",
    "Selection",
    "SpectralEmbedding",
    "SupportVectors",
]
