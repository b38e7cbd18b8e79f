"""The breast study's stages."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from monai.data import Dataset

from sonocad.cohort.folds import stratified_folds
from sonocad.heads import Classifier, Reduction
from sonocad.heads.search import choose, inner_folds
from sonocad.networks.decision import Threshold
from sonocad.radiomics import feature_names
from sonocad.studies.breast.autoencoder import LATENT
from sonocad.studies.breast.model import FEATURE_SETS, BreastModel
from sonocad.training.runner import Workspace
from sonocad.training.tabular import labelled_rows, measure_rows, top_importances


class CrossFit:
    """Measure each scan's radiomics under the mask of a network that has not seen that scan.

    The scans are assigned to `folds`, and a network is trained without each. The last of these then goes on to learn
    from all scans. It is the one that is kept, and so the latent features are its own.
    """

    def __init__(self, *, network: BreastModel, dataset: Dataset, workspace: Workspace, folds: int, seed: int) -> None:
        self.network, self.dataset, self.workspace = network, dataset, workspace
        self.items: Sequence[Mapping[str, Any]] = dataset.data
        strata = [f"{item['label']} {item['has_target']}" for item in self.items]
        self.fold_of = stratified_folds(strata, [item["group"] for item in self.items], count=folds, seed=seed)

    def rounds(self) -> list[dict[str, Any]]:
        """List the folds, for a stage's `for_each`. The cost is the share of the scans that a network learns from."""
        folds = sorted(set(self.fold_of))
        return [{"fold": fold, "number": fold + 1, "cost": 1 - 1 / max(2, len(folds))} for fold in folds]

    def training_rows(self, fold: int | None) -> list[int]:
        """List the outlined scans outside `fold`. Where one fold holds all lesions, nothing can be held out."""
        outlined = [row for row, item in enumerate(self.items) if item["mask"]]
        outside = [row for row in outlined if self.fold_of[row] != fold]
        return outside if any(self.items[row]["has_target"] for row in outside) else outlined

    def measure_fold(self, *, fold: int) -> None:
        network = self.network.eval()

        def measure(scan: torch.Tensor) -> tuple[bool, torch.Tensor]:
            lesion = network.find(scan)
            return lesion.found, network.conventional(scan, lesion)

        rows = [row for row, item in enumerate(self.items) if self.fold_of[row] == fold and item["label"] >= 0]
        measured = measure_rows(self.dataset, rows, measure, self.workspace.progress)
        self.workspace.saved.setdefault("held out", {}).update(zip(rows, measured, strict=True))


def fit_forests(
    *,
    network: BreastModel,
    dataset: Dataset,
    workspace: Workspace,
    features: str,
    reductions: Mapping[str, Mapping[str, Any]],
    forest: Mapping[str, Sequence[Any]],
    threshold: Threshold,
    seed: int,
) -> dict[str, Any]:
    """Tune and fit a forest for each feature set, and calibrate the one for `features`.

    Args:
        reductions: the arguments of `Reduction.fit`, for the "conventional" and the "deep" features.
        forest: the values to try for arguments of scikit-learn's `RandomForestClassifier`.
    """
    head = network.eval().head
    latent, labels, groups = labelled_rows(dataset, lambda scan: network.find(scan).latent, workspace.progress)
    held_out = [pair for _, pair in sorted(workspace.saved["held out"].items())]
    found = torch.tensor([was_found for was_found, _ in held_out])
    rows = {"conventional": torch.stack([values for _, values in held_out]), "deep": torch.stack(latent).double()}
    lesion = labels != (-1 if network.empty_class is None else network.empty_class)
    # Laplace's rule keeps a share above 0 and below 1.
    head.store(normal_share=[(int((~lesion & side).sum()) + 1) / (int(side.sum()) + 2) for side in (~found, found)])

    folds = inner_folds(labels, groups, count=5, seed=seed)
    lesions = np.flatnonzero(lesion)
    learnt_from = [np.intersect1d(train, lesions) for train, _ in folds]
    learnt_from = [*(train if len(train) else lesions for train in learnt_from), lesions]

    @cache
    def reduction(fold: int, kind: str) -> Reduction:
        return Reduction().fit(rows[kind][learnt_from[fold]], labels[learnt_from[fold]], seed=seed, **reductions[kind])

    @cache
    def reduced(fold: int, name: str) -> torch.Tensor:
        return torch.cat([reduction(fold, kind)(rows[kind]) for kind in FEATURE_SETS[name]], 1)

    def fit(fold: int, name: str, **options: Any) -> Classifier:
        train, untrained = learnt_from[fold], Classifier(network.sizes["classes"])
        return untrained.fit(reduced(fold, name)[train], labels[train], "forest", groups=(), seed=seed, **options)

    def predict(name: str, fold: int, **options: Any) -> torch.Tensor:
        held = folds[fold][1]
        return network.with_normal(fit(fold, name, **options)(reduced(fold, name)[held]), found[held])

    choices = {}
    for name in FEATURE_SETS:
        best = choose([{key: values} for key, values in forest.items()], partial(predict, name), labels, folds)
        head.forests[name] = fit(-1, name, **best.settings)
        choices[f"forest on {name} features"] = best.facts()
        if name == features:
            network.decision.fit(best.logits.numpy(), labels.numpy(), task=network.task, threshold=threshold)
    head.reductions.update({kind: reduction(-1, kind) for kind in rows})
    names = [*feature_names(network.radiomics), *(f"latent_{index}" for index in range(LATENT))]
    return choices | top_importances(torch.cat([*rows.values()], 1)[lesion], labels[lesion], names, seed=seed)
