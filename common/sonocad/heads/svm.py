"""Support vector machines."""

from collections.abc import Sequence

import numpy as np
import torch

from sonocad.heads.fitted import Fitted
from sonocad.heads.search import inner_folds


class SupportVectors(Fitted):
    """Class probabilities from one Gaussian-kernel SVM for each class against the rest, with Platt's sigmoids.

    It keeps the features of the training rows that are support vectors.
    """

    vectors: torch.Tensor
    gamma: torch.Tensor
    weights: torch.Tensor
    bias: torch.Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.declare("vectors", "gamma", "weights", "bias")

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        distances = torch.cdist(rows.to(self.vectors), self.vectors, compute_mode="donot_use_mm_for_euclid_dist")
        scores = ((-self.gamma * distances.square()).exp() @ self.weights + self.bias).sigmoid()
        return scores / scores.sum(-1, keepdim=True)

    def case_data(self) -> str:
        return (
            f"keeps the features of {len(self.vectors)} training cases as support vectors, with weights that "
            "give their classes away"
        )

    def fit(
        self, rows: torch.Tensor, labels: torch.Tensor, *, groups: Sequence[int] | np.ndarray, seed: int = 0
    ) -> None:
        """Each sigmoid is fitted to decisions on held-out groups, and then folded into the weights."""
        from sklearn.calibration import CalibratedClassifierCV
        from sklearn.svm import SVC

        features, classes = rows.cpu().double().numpy(), labels.cpu().numpy()
        gamma = 1 / (features.shape[1] * (features.var() or 1))
        weights, bias = np.zeros((len(rows), self.classes)), np.full(self.classes, -30.0)
        present, folds = np.unique(classes), inner_folds(classes, groups, count=3, seed=seed)
        if len(present) == 1:
            bias[present] = 0
        for label in present[1:] if len(present) < 3 else present:
            target = classes == label
            # A class that one group holds cannot be held out, so its sigmoid has to do with the training rows.
            usable = len(folds) > 1 and all(len(set(target[train])) == 2 for train, _ in folds)
            splits = folds if usable else [(np.arange(len(rows)),) * 2]
            (fitted,) = (
                CalibratedClassifierCV(SVC(gamma=gamma), cv=splits, ensemble=False)
                .fit(features, target)
                .calibrated_classifiers_
            )
            machine, (sigmoid,) = fitted.estimator, fitted.calibrators
            weights[machine.support_, label] = -sigmoid.a_ * machine.dual_coef_[0]
            bias[label] = -sigmoid.a_ * machine.intercept_[0] - sigmoid.b_
        if len(present) == 2:
            weights[:, present[0]], bias[present[0]] = -weights[:, present[1]], -bias[present[1]]
        support = weights.any(1)
        self.store(vectors=features[support], gamma=gamma, weights=weights[support], bias=bias)
