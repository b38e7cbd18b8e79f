"""Selecting features."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from scipy.special import xlogy

from sonocad.heads.fitted import Fitted
from sonocad.heads.lasso import fit_lasso, standardised

Selector = Literal["all", "variance", "mdi", "mrmr", "lasso"]

_BINS = 5


class Selection(Fitted):
    """Keeps the best columns, best first."""

    columns: torch.Tensor
    pooled = True

    def __init__(self) -> None:
        super().__init__()
        self.declare("columns", dtype=torch.int64)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.to(self.columns.device)[..., self.columns]

    def fit(
        self,
        rows: torch.Tensor,
        labels: torch.Tensor,
        selector: Selector,
        *,
        count: int | None = None,
        groups: Sequence[int] | np.ndarray | None = None,
        seed: int = 0,
    ) -> None:
        """Without a `count`, keep as many features as have a mean decrease in impurity of at least the average.

        LASSO instead keeps those that it gives a weight, at a penalty chosen by cross-validation between `groups`.
        """
        features, classes = rows.cpu().double().numpy(), labels.cpu().numpy()
        if selector == "all":
            self.store(columns=np.arange(features.shape[1]))
            return
        if selector == "lasso":
            groups = np.arange(len(rows)) if groups is None else groups
            merit = np.abs(fit_lasso(standardised(features)[0], classes, groups=groups, seed=seed)[0]).max(1)
            count = count or max(1, int((merit > 0).sum()))
        elif selector == "mdi" or count is None:
            merit = impurity_decrease(features, classes, seed=seed)
            count = count or max(1, int((merit >= merit.mean()).sum()))
        if selector == "variance":
            merit = features.var(0)
        order = mrmr(features, classes, count) if selector == "mrmr" else np.argsort(-merit, kind="stable")
        self.store(columns=order[:count])


def impurity_decrease(features: np.ndarray, classes: np.ndarray, *, seed: int) -> np.ndarray:
    """MDI: each feature's share of the Gini impurity that a random forest's splits remove."""
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(random_state=seed).fit(features, classes).feature_importances_


def mrmr(features: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Add in turn the feature whose information on the class most exceeds its mean information on those chosen."""
    levels = quantile_levels(features)
    relevance, redundancy = mutual_information(levels, classes), np.zeros(features.shape[1])
    chosen: list[int] = []
    for _ in range(min(count, features.shape[1])):
        gain = relevance - redundancy / max(1, len(chosen))
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        redundancy += mutual_information(levels, levels[:, chosen[-1]])
    return np.array(chosen)


def quantile_levels(features: np.ndarray) -> np.ndarray:
    """Bins of equal count, since radiomic features have long tails."""
    from scipy.stats import rankdata

    return (rankdata(features, "min", axis=0) - 1).astype(int) * _BINS // len(features)


def mutual_information(levels: np.ndarray, other: np.ndarray) -> np.ndarray:
    """In nats, between each column of `levels` and `other`."""
    joint = np.eye(_BINS)[levels].transpose(1, 2, 0) @ np.eye(other.max() + 1)[other] / len(other)
    independent = joint.sum(2, keepdims=True) * joint.sum(1, keepdims=True)
    return (xlogy(joint, joint) - xlogy(joint, independent)).sum((1, 2))
