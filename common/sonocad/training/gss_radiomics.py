"""Fitting the Sjögren study's radiomics arm."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import torch
from monai.data import Dataset

from sonocad.heads import Classifier, Reduction
from sonocad.heads.pipeline import Kind
from sonocad.heads.scaler import Scaling
from sonocad.heads.search import choose, inner_folds
from sonocad.heads.selection import Selector
from sonocad.networks.decision import Threshold
from sonocad.networks.gss_radiomics import GssRadiomics, paper_settings
from sonocad.networks.texture import texture
from sonocad.radiomics import feature_names
from sonocad.training.runner import Workspace
from sonocad.training.tabular import labelled_rows, top_importances

_SELECTIONS: Mapping[str, tuple[Selector, int | None]] = {
    "all": ("all", None),
    "mdi": ("mdi", None),
    "mrmr": ("mrmr", None),
    "mrmr10": ("mrmr", 10),
}


def fit_radiomics(
    *,
    network: GssRadiomics,
    dataset: Dataset,
    workspace: Workspace,
    bin_widths: Sequence[float],
    normalizations: Sequence[bool],
    scalers: Sequence[Scaling],
    selectors: Sequence[str],
    classifiers: Sequence[Kind],
    inner_fold_count: int,
    threshold: Threshold,
    seed: int,
) -> dict[str, Any]:
    """Choose in the paper's order: the features' settings, then scaler and classifier, then selector and classifier.

    The network's mask serves only scans that have none of their own, and from those it has learnt nothing.
    """
    network.eval()
    variants = list(product(bin_widths, normalizations))
    settings = [paper_settings(bin_width=width, normalize=normalize) for width, normalize in variants]

    def measure(scene: torch.Tensor) -> torch.Tensor:
        region = network.region(scene, network.outline(scene).get("mask"))[1]
        return torch.stack([texture(scene[0], region, one) for one in settings])

    measured, labels, groups = labelled_rows(dataset, measure, workspace.report)
    features = dict(zip(variants, torch.stack(measured, 1), strict=True))
    folds = inner_folds(labels, groups, count=inner_fold_count, seed=seed)
    learnt_from = [*(train for train, _ in folds), torch.arange(len(labels)).numpy()]

    @cache
    def reduction(fold: int, variant: tuple[float, bool], selector: str, scaler: Scaling) -> Reduction:
        (kind, count), rows = _SELECTIONS[selector], learnt_from[fold]
        return Reduction().fit(
            features[variant][rows], labels[rows], selector=kind, count=count, scaling=scaler, seed=seed
        )

    def fit(
        fold: int, *, bin_width: float, normalize: bool, selector: str, scaler: Scaling, classifier: Kind
    ) -> tuple[Reduction, Classifier]:
        reduce, rows = reduction(fold, (bin_width, normalize), selector, scaler), learnt_from[fold]
        reduced, head = reduce(features[bin_width, normalize][rows]), Classifier(network.sizes["classes"])
        return reduce, head.fit(reduced, labels[rows], classifier, groups=groups[rows], seed=seed)

    def predict(fold: int, **chosen: Any) -> torch.Tensor:
        reduce, head = fit(fold, **chosen)
        return head(reduce(features[chosen["bin_width"], chosen["normalize"]][folds[fold][1]]))

    steps: list[dict[str, Sequence[Any]]] = [
        {"bin_width": bin_widths, "normalize": normalizations},
        {"scaler": scalers, "classifier": classifiers},
        {"selector": selectors, "classifier": classifiers},
    ]
    best = choose(steps, predict, labels, folds)
    network.extraction.store(bin_width=best.settings["bin_width"], normalize=best.settings["normalize"])
    network.reduction, network.classifier = (part.to(network.task_json.device) for part in fit(-1, **best.settings))
    network.decision.fit(best.logits.numpy(), labels.numpy(), task=network.task, threshold=threshold)
    rows = features[best.settings["bin_width"], best.settings["normalize"]]
    return {"radiomics": best.facts(), **top_importances(rows, labels, feature_names(settings[0]), seed=seed)}
