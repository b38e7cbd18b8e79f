"""Running a model on cases."""

from sonocad.inference.cines import Reading, readings
from sonocad.inference.evaluator import CaseEvaluator
from sonocad.inference.prediction import Prediction, predict_cases

__all__ = ["CaseEvaluator", "Prediction", "Reading", "predict_cases", "readings"]
