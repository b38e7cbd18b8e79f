"""The generalist's last stage: fitting the candidate head, the two kernel heads and their fusion."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sonocad.heads import KernelRidge, Projection
from sonocad.networks.decision import Threshold
from sonocad.progress import subtask
from sonocad.studies.generalist.candidates import EVIDENCE, SHAPE, describe, refine, with_core
from sonocad.studies.generalist.features import Features
from sonocad.studies.generalist.fusion import Scores
from sonocad.studies.generalist.inferer import scored_views
from sonocad.studies.generalist.model import describe_scan
from sonocad.studies.generalist.training_set import TrainingSet

INNER_FOLDS = 5
SHAPE_WEIGHT = 3.0
"""Eight shape features would be lost among thousands of others at equal weight."""
REAL = 0.3
"""The share of a candidate that must lie within the reference."""


@dataclass(frozen=True)
class _Rows:
    """Features, with several rows for each example."""

    values: torch.Tensor
    example: torch.Tensor
    targets: torch.Tensor
    weights: torch.Tensor


def fit_heads(*, data: TrainingSet, threshold: Threshold) -> None:
    network, examples, progress = data.network.eval(), data.examples, data.workspace.progress
    data.workspace.progress = subtask(progress, 0, 0.4 if network.outlines else 1)
    fusion, classes = network.fusion, len(network.task.classes)
    labels = torch.tensor([example.label for example in examples])
    has_target = torch.tensor([-1 if e.mask is None or not network.outlines else int(e.mask.any()) for e in examples])
    fusion.empty_class.fill_(data.empty_class)
    network.always_drawn.copy_(torch.tensor([not (has_target[labels == c] == 0).any() for c in range(classes)]))
    if data.empty_class >= 0:
        # A label alone says that there is a lesion, though not where.
        has_target[(has_target < 0) & (labels >= 0) & (labels != data.empty_class)] = 1
    targets = F.one_hot(labels + 1, classes + 1)[:, 1:].float()
    if network.task.ordered:
        # "At least this grade" lets neighbouring grades learn from each other.
        targets = targets.flip(1).cumsum(1).flip(1)
    targets[(labels < 0) | (labels == data.empty_class)] = torch.nan
    folds = torch.tensor(data.inner_folds(INNER_FOLDS))

    rows = _scan_rows(data, torch.column_stack([targets, torch.where(has_target < 0, torch.nan, has_target)]))
    scan = _head_scores(fusion.scan_head, rows, folds).unflatten(0, (-1, data.views))
    novelty = _novelty(fusion.novelty, rows.values[:, fusion.texture.cpu()], folds[rows.example]).view(-1, data.views)
    crop, real = torch.zeros(len(examples), classes), torch.zeros(len(examples))
    if network.outlines:
        data.workspace.progress = subtask(progress, 0.5, 0.9)
        rows, best, real = _crop_rows(data, targets)
        if fusion.crop_head is not None:
            crop = _head_scores(fusion.crop_head, rows, folds)[best]
    device = fusion.empty_class.device
    held_out = scan[:, : scored_views(network)].mean(1), novelty[:, :2].mean(1), crop, real
    scores = Scores(*(values.to(device) for values in held_out))
    fusion.fit(scores, labels.to(device), has_target.to(device))
    if classes:
        logits = fusion(scores)[0].cpu()[labels >= 0].numpy()
        network.decision.fit(logits, labels[labels >= 0].numpy(), task=network.task, threshold=threshold)


def _scan_rows(data: TrainingSet, targets: torch.Tensor) -> _Rows:
    samples = data.whole_samples
    coarse_map = data.coarse_map if data.network.outlines else None

    def describe_sample(index: int, features: Features) -> torch.Tensor:
        maps = coarse_map[samples[index].example][index % data.views] if coarse_map else None
        return describe_scan(features, maps)

    values = data.stack(describe_sample, samples)
    example = torch.tensor([sample.example for sample in samples])
    return _Rows(values, example, targets[example], torch.ones(values.shape[1]))


def _crop_rows(data: TrainingSet, targets: torch.Tensor) -> tuple[_Rows, torch.Tensor, torch.Tensor]:
    """Fit the candidate head. Gives the crops' rows, and each example's best candidate and its log-odds."""
    network, samples = data.network, data.crop_samples
    data.project("fine")

    def describe_crop(index: int, features: Features) -> torch.Tensor:
        """Whether the crop holds a real lesion (-1 if unknown), then its evidence, then its descriptor."""
        sample = samples[index]
        example = data.examples[sample.example]
        (maps,) = network.fine.maps(data.tokens("fine", torch.tensor([index])), example.fold)
        if sample.candidate is None:
            row = np.r_[1, np.zeros(EVIDENCE), describe(features, with_core(maps[0]), sample.view, example.scan)]
        else:
            refined, target = refine(sample.candidate, maps, features, sample.view, example.scan), data.target(sample)
            real = -1 if target is None else int((target[refined.outline > 0.5] > 127).mean() > REAL)
            row = np.r_[real, refined.evidence, refined.descriptor]
        return torch.from_numpy(row).float()

    rows = data.stack(describe_crop, samples)
    example, real = torch.tensor([sample.example for sample in samples]), rows[:, 0]
    found = torch.tensor([index for index, sample in enumerate(samples) if sample.candidate])
    evidence, values = rows[found, 1 : 1 + EVIDENCE], rows[:, 1 + EVIDENCE :].contiguous()
    network.candidate_head.fit(evidence[real[found] >= 0], real[found][real[found] >= 0])
    if not network.candidate_head.weights.any():
        # With no false alarm to learn from, it has no grounds to draw more than the best candidate.
        network.candidate_head.bias.zero_()
    odds = torch.full((len(samples),), -torch.inf)
    odds[found] = network.candidate_head(evidence).diff()[:, 0].cpu()
    best = torch.stack([odds.where(example == index, -torch.inf).argmax() for index in range(len(data.examples))])
    # The diagnosis is learnt from real lesions and, where a scan has no mask, from its best candidate.
    teaches = real == 1
    teaches[best] |= real[best] < 0
    weights = torch.ones(values.shape[1])
    weights[-SHAPE:] = SHAPE_WEIGHT
    return _Rows(values, example, targets[example].where(teaches[:, None], torch.nan), weights), best, odds[best]


def _head_scores(head: KernelRidge, rows: _Rows, folds: torch.Tensor) -> torch.Tensor:
    def fit_and_score(train: torch.Tensor, test: torch.Tensor) -> torch.Tensor:
        head.fit(rows.values[train], rows.targets[train], weights=rows.weights)
        return head(rows.values[test])

    return _cross_fit(fit_and_score, folds[rows.example])


def _novelty(projection: Projection, values: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
    def fit_and_score(train: torch.Tensor, test: torch.Tensor) -> torch.Tensor:
        projection.fit(values[train], weights=torch.ones(values.shape[1]))
        return projection.residual(values[test])

    return _cross_fit(fit_and_score, folds)


def _cross_fit(
    fit_and_score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], folds: torch.Tensor
) -> torch.Tensor:
    """Each row's score from a fit that has not seen its fold. The last fit, which stays, is to all rows."""
    held_out = [folds == fold for fold in folds.unique()] if folds.any() else []
    pieces = [fit_and_score(~held, held).cpu() for held in held_out]
    everyone = torch.ones_like(folds, dtype=torch.bool)
    scores = fit_and_score(everyone, everyone).cpu()
    for held, piece in zip(held_out, pieces, strict=True):
        scores[held] = piece
    return scores
