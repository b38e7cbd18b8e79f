"""Laplacian eigenmaps that can place a new case."""

import numpy as np
import torch

from sonocad.heads.fitted import Fitted

_MOST_DEVIATIONS = 4
_LEAST_EIGENVALUE = 0.05


class SpectralEmbedding(Fitted):
    """The leading eigenvectors of a random walk between standardised rows, under a Gaussian affinity.

    An eigenvector v with eigenvalue e satisfies v(x) = sum_j P(x, j) v(j) / e, where P is the walk's next step. That
    places any new x (the Nystrom extension), and gives a training row its own coordinates. The walk never stays in
    place, so a training row is placed by its neighbours alone, just as a new one is.

    It keeps each training row's features.
    """

    points: torch.Tensor
    gamma: torch.Tensor
    coordinates: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.declare("points", "gamma", "coordinates")

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.log_affinity(rows).softmax(-1).nan_to_num() @ self.coordinates

    def log_affinity(self, rows: torch.Tensor) -> torch.Tensor:
        squared = self._squared_distances(rows)
        return (-self.gamma * squared).masked_fill(squared == 0, -torch.inf)

    def case_data(self) -> str:
        return f"keeps {self.points.shape[1]} features of each of {len(self.points)} training cases"

    def fit(self, rows: torch.Tensor, components: int, *, seed: int = 0) -> None:
        from sklearn.manifold import spectral_embedding

        self.store(points=rows.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), gamma=1.0)
        squared = self._squared_distances(rows)
        components = min(components, len(rows) - 3)
        if components < 1 or not squared.any():
            self.store(coordinates=torch.zeros(len(rows), 1))
            return
        # The affinity falls to 1/e^2 at a typical row's tenth neighbour, so the walk follows the local structure.
        reach = squared.masked_fill(squared == 0, squared.max()).kthvalue(min(10, len(rows) // 2)).values.median()
        self.store(gamma=2 / reach)
        # The floor keeps a far outlier joined to the graph.
        affinity = self.log_affinity(rows).exp().clamp(min=1e-100).masked_fill(squared == 0, 0).cpu().numpy()
        vectors = spectral_embedding(affinity, n_components=components, random_state=seed)
        values = (vectors * (affinity @ vectors)).sum(0) / (affinity.sum(1) @ vectors**2)
        # Dividing by an eigenvalue near 0 would only amplify noise.
        self.store(coordinates=vectors / np.maximum(values, _LEAST_EIGENVALUE))

    def _squared_distances(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.to(self.points).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return torch.cdist(rows, self.points, compute_mode="donot_use_mm_for_euclid_dist").square()
