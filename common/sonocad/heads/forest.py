"""Random forests."""

from typing import Any

import numpy as np
import torch

from sonocad.heads.fitted import Fitted


class Forest(Fitted):
    """Class probabilities from scikit-learn's forest, whose trees' nodes stand in one list. A leaf is its own child."""

    roots: torch.Tensor
    children_of: torch.Tensor
    features: torch.Tensor
    thresholds: torch.Tensor
    votes: torch.Tensor
    importances: torch.Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.declare("roots", "children_of", "features", dtype=torch.int64)
        self.declare("thresholds", "votes", "importances")

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.float().to(self.thresholds)  # scikit-learn's trees compare features in single precision
        nodes = self.roots.expand(len(rows), -1)
        while True:
            right = rows.gather(1, self.features[nodes]) > self.thresholds[nodes]
            below = self.children_of[nodes, right.long()]
            if torch.equal(below, nodes):
                return self.votes[nodes].mean(1)
            nodes = below

    def case_data(self) -> str:
        return "splits midway between two cases' feature values, and a leaf can hold the class of a single case"

    def fit(self, rows: torch.Tensor, labels: torch.Tensor, *, seed: int = 0, **options: Any) -> None:
        """`options` are those of `RandomForestClassifier`."""
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(random_state=seed, **options).fit(rows.cpu().numpy(), labels.cpu().numpy())
        trees = [estimator.tree_ for estimator in forest.estimators_]
        counts = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *counts[:-1]])
        children = np.vstack([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
        own = np.arange(len(children))[:, None]
        votes = np.zeros((len(children), self.classes))
        votes[:, forest.classes_] = np.vstack([tree.value[:, 0] for tree in trees])
        self.store(
            roots=roots,
            children_of=np.where(children < 0, own, children + np.repeat(roots, counts)[:, None]),
            features=np.concatenate([tree.feature for tree in trees]).clip(0),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            votes=votes / votes.sum(1, keepdims=True),
            importances=forest.feature_importances_,
        )
