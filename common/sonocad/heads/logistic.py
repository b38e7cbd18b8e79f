"""Logistic regression."""

from collections.abc import Sequence

import numpy as np
import torch

from sonocad.heads.fitted import Fitted
from sonocad.heads.lasso import fit_lasso, standardised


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

    def fit(
        self,
        rows: torch.Tensor,
        labels: torch.Tensor,
        *,
        lasso_groups: Sequence[int] | np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        """A class that does not occur gets next to no probability.

        With `lasso_groups` the penalty is LASSO's, and is chosen by cross-validation between those groups.
        """
        from sklearn.linear_model import LogisticRegression

        features, classes = rows.cpu().double().numpy(), labels.long().cpu().numpy()
        present = np.unique(classes)
        weights, bias = np.zeros((rows.shape[1], len(self.bias))), np.full(len(self.bias), -20.0)
        bias[present] = 0
        if len(present) > 1 and lasso_groups is not None:
            scores, mean, scale = standardised(features)
            found, intercepts = fit_lasso(scores, classes, groups=lasso_groups, seed=seed)
            weights[:, present] = found / scale[:, None]
            bias[present] = intercepts - mean @ weights[:, present]
        elif len(present) > 1:
            mean, scale = features.mean(0), features.std(0) + 1e-6
            fitted = LogisticRegression(max_iter=500).fit((features - mean) / scale, classes)
            # For two classes scikit-learn gives only the second one's logit.
            columns = present[-len(fitted.coef_) :]
            weights[:, columns] = (fitted.coef_ / scale).T
            bias[columns] = fitted.intercept_ - mean @ weights[:, columns]
        self.store(weights=weights, bias=bias)
