"""Fitting the Sjögren study's radiomics arm."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.data import Dataset

from sonocad.heads import Classifier, Reduction
from sonocad.heads.pipeline import Kind
from sonocad.heads.scaler import Scaling
from sonocad.heads.search import choose, inner_folds
from sonocad.heads.selection import Selector
from sonocad.networks.decision import Threshold
from sonocad.parallel import each
from sonocad.radiomics import feature_names
from sonocad.studies.gss.radiomics_model import Extraction, GssRadiomics, measure, paper_settings
from sonocad.training.runner import Workspace
from sonocad.training.tabular import labelled_rows, rows_with_label, top_importances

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
    resolutions: Sequence[int],
    cores: Sequence[bool],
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

    def packed_region(scan: torch.Tensor) -> tuple[str, np.ndarray]:
        name, region = network.region(scan, network.outline(scan).get("mask"))
        return name, np.packbits(region, axis=1)

    network.eval()
    regions, labels, groups = labelled_rows(dataset, packed_region, workspace.progress)
    labelled = rows_with_label(dataset)
    folds = inner_folds(labels, groups, count=inner_fold_count, seed=seed)
    learnt_from = [*(train for train, _ in folds), np.arange(len(labels))]

    @cache
    def features(**extraction: Any) -> torch.Tensor:
        def measure_case(position: int) -> torch.Tensor:
            grey = torch.as_tensor(dataset[labelled[position]]["image"][0])
            name, bits = regions[position]
            return measure(grey, name, np.unpackbits(bits, axis=1, count=grey.shape[1]) > 0, **extraction)

        return torch.stack(list(each(measure_case, range(len(labelled)))))

    @cache
    def reduction(fold: int, selector: str, scaler: Scaling, **extraction: Any) -> tuple[Reduction, torch.Tensor]:
        kind, count = _SELECTIONS[selector]
        train, rows = learnt_from[fold], features(**extraction)
        reduce = Reduction().fit(rows[train], labels[train], selector=kind, count=count, scaling=scaler, seed=seed)
        return reduce, reduce(rows)

    def fit(fold: int, *, classifier: Kind, **others: Any) -> tuple[Reduction, Classifier, torch.Tensor]:
        reduce, rows = reduction(fold, **others)
        train, head = learnt_from[fold], Classifier(network.sizes["classes"])
        return reduce, head.fit(rows[train], labels[train], classifier, groups=groups[train], seed=seed), rows

    def predict(fold: int, **chosen: Any) -> torch.Tensor:
        _, head, rows = fit(fold, **chosen)
        return head(rows[folds[fold][1]])

    steps: list[dict[str, Sequence[Any]]] = [
        {"resolution": resolutions, "core": cores},
        {"bin_width": bin_widths, "normalize": normalizations},
        {"scaler": scalers, "classifier": classifiers},
        {"selector": selectors, "classifier": classifiers},
    ]
    best = choose(steps, predict, labels, folds)
    extraction = {name: value for name, value in best.settings.items() if name in Extraction.TYPES}
    network.extraction.store(**extraction)
    network.reduction, network.classifier, _ = fit(-1, **best.settings)
    network.decision.fit(best.logits.numpy(), labels.numpy(), task=network.task, threshold=threshold)
    names = feature_names(paper_settings(bin_width=1, normalize=False))
    return {"radiomics": best.facts(), **top_importances(features(**extraction), labels, names, seed=seed)}
