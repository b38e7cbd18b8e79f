"""Logistic regression."""

import numpy as np
import torch

from sonocad.heads.fitted import Fitted


class Logistic(Fitted):
    """Log-probabilities of `classes`. It is fitted on standardised features, with the scaling folded in."""

    weights: torch.Tensor
    bias: torch.Tensor
    pooled = True

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(features, classes))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return (rows.to(self.weights) @ self.weights + self.bias).log_softmax(-1)

    def fit(self, rows: torch.Tensor, labels: torch.Tensor) -> None:
        """A class that does not occur gets next to no probability."""
        from sklearn.linear_model import LogisticRegression

        features, classes = rows.cpu().double().numpy(), labels.long().cpu().numpy()
        present = np.unique(classes)
        weights, bias = np.zeros((rows.shape[1], len(self.bias))), np.full(len(self.bias), -20.0)
        bias[present] = 0
        if len(present) > 1:
            mean, scale = features.mean(0), features.std(0) + 1e-6
            fitted = LogisticRegression(max_iter=500).fit((features - mean) / scale, classes)
            # For two classes scikit-learn gives only the second one's logit.
            columns = present[-len(fitted.coef_) :]
            weights[:, columns] = (fitted.coef_ / scale).T
            bias[columns] = fitted.intercept_ - mean @ weights[:, columns]
        self.store(weights=weights, bias=bias)
