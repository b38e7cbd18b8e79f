"""Scaling features."""

from typing import Literal

import torch

from sonocad.heads.fitted import Fitted

Scaling = Literal["none", "standard", "minmax", "pca"]

PCA_VARIANCE = 0.95


class Scaler(Fitted):
    """x to (x - offset) / scale. "pca" standardises, then keeps the components that hold 95% of the variance."""

    offset: torch.Tensor
    scale: torch.Tensor
    axes: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.declare("offset", "scale", "axes")

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        scaled = (rows.to(self.offset) - self.offset) / self.scale
        return scaled @ self.axes if self.axes.numel() else scaled

    def case_data(self) -> str:
        return "keeps an offset and a scale for each feature, which under min-max scaling are two cases' values"

    def fit(self, rows: torch.Tensor, scaling: Scaling) -> None:
        from sklearn.decomposition import PCA
        from sklearn.preprocessing import MinMaxScaler, StandardScaler

        features = rows.cpu().double().numpy()
        self.store(offset=0.0, scale=1.0, axes=[])
        if scaling == "minmax":
            extremes = MinMaxScaler().fit(features)
            self.store(offset=extremes.data_min_, scale=1 / extremes.scale_)
        elif scaling != "none":
            standard = StandardScaler().fit(features)
            self.store(offset=standard.mean_, scale=standard.scale_)
            scaled = standard.transform(features)
            if scaling == "pca" and scaled.any():
                self.store(axes=PCA(PCA_VARIANCE, svd_solver="full").fit(scaled).components_.T.copy())
