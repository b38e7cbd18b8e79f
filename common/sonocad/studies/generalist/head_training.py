"""The generalist's last stage: the judge, the two experts, and how much to believe each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sonocad.heads import KernelRidge, Projection
from sonocad.networks.decision import Threshold
from sonocad.progress import subtask
from sonocad.studies.generalist.candidates import EVIDENCE, SHAPE, cored, describe, examine
from sonocad.studies.generalist.fusion import Scores
from sonocad.studies.generalist.inferer import scored_views
from sonocad.studies.generalist.model import describe_scene
from sonocad.studies.generalist.training_set import Bench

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


def fit_heads(*, bench: Bench, threshold: Threshold) -> None:
    network, examples, progress = bench.network.eval(), bench.examples, bench.workspace.progress
    bench.workspace.progress = subtask(progress, 0, 0.4 if network.outlines else 1)
    verdict, classes = network.verdict, len(network.task.classes)
    labels = torch.tensor([example.label for example in examples])
    has_target = torch.tensor([-1 if e.mask is None or not network.outlines else int(e.mask.any()) for e in examples])
    verdict.empty_class.fill_(bench.empty_class)
    network.always_drawn.copy_(torch.tensor([not (has_target[labels == c] == 0).any() for c in range(classes)]))
    if bench.empty_class >= 0:
        # A label alone says that there is a lesion, though not where.
        has_target[(has_target < 0) & (labels >= 0) & (labels != bench.empty_class)] = 1
    targets = F.one_hot(labels + 1, classes + 1)[:, 1:].float()
    if network.task.ordered:
        # "At least this grade" lets neighbouring grades learn from each other.
        targets = targets.flip(1).cumsum(1).flip(1)
    targets[(labels < 0) | (labels == bench.empty_class)] = torch.nan
    parts = torch.tensor(bench.parts(INNER_FOLDS))

    rows = _scene_rows(bench, torch.column_stack([targets, torch.where(has_target < 0, torch.nan, has_target)]))
    scene = _expert_scores(verdict.scene_expert, rows, parts).unflatten(0, (-1, bench.views))
    novelty = _novelty(verdict.usual, rows.values[:, verdict.texture.cpu()], parts[rows.example]).view(-1, bench.views)
    crop, real = torch.zeros(len(examples), classes), torch.zeros(len(examples))
    if network.outlines:
        bench.workspace.progress = subtask(progress, 0.5, 0.9)
        rows, best, real = _crop_rows(bench, targets)
        if verdict.crop_expert is not None:
            crop = _expert_scores(verdict.crop_expert, rows, parts)[best]
    device = verdict.empty_class.device
    held_out = scene[:, : scored_views(network)].mean(1), novelty[:, :2].mean(1), crop, real
    scores = Scores(*(values.to(device) for values in held_out))
    verdict.fit(scores, labels.to(device), has_target.to(device))
    if classes:
        logits = verdict(scores)[0].cpu()[labels >= 0].numpy()
        network.decision.fit(logits, labels[labels >= 0].numpy(), task=network.task, threshold=threshold)


def _scene_rows(bench: Bench, targets: torch.Tensor) -> _Rows:
    shots = bench.whole_shots
    first_pass = bench.first_pass if bench.network.outlines else None

    def describe_shot(index: int) -> torch.Tensor:
        maps = first_pass[shots[index].example][index % bench.views] if first_pass else None
        return describe_scene(bench.features(shots[index]), maps)

    values = bench.stack(describe_shot, len(shots))
    example = torch.tensor([shot.example for shot in shots])
    return _Rows(values, example, targets[example], torch.ones(values.shape[1]))


def _crop_rows(bench: Bench, targets: torch.Tensor) -> tuple[_Rows, torch.Tensor, torch.Tensor]:
    """Fit the judge. Gives the crops' rows, and each example's best candidate with its log-odds of being real."""
    network, shots = bench.network, bench.crop_shots
    bench.project("refiner")

    def look(index: int) -> torch.Tensor:
        """Whether the crop holds a real lesion (-1 if unknown), then its evidence, then its descriptor."""
        shot = shots[index]
        example, features = bench.examples[shot.example], bench.features(shot)
        (maps,) = network.refiner.maps(bench.tokens("refiner", torch.tensor([index])), example.part)
        if shot.candidate is None:
            row = np.r_[1, np.zeros(EVIDENCE), describe(features, cored(maps[0]), shot.view, example.scene)]
        else:
            finding, target = examine(shot.candidate, maps, features, shot.view, example.scene), bench.target(shot)
            real = -1 if target is None else int((target[finding.outline > 0.5] > 127).mean() > REAL)
            row = np.r_[real, finding.evidence, finding.descriptor]
        return torch.from_numpy(row).float()

    rows = bench.stack(look, len(shots))
    example, real = torch.tensor([shot.example for shot in shots]), rows[:, 0]
    found = torch.tensor([index for index, shot in enumerate(shots) if shot.candidate])
    evidence, values = rows[found, 1 : 1 + EVIDENCE], rows[:, 1 + EVIDENCE :].contiguous()
    network.judge.fit(evidence[real[found] >= 0], real[found][real[found] >= 0])
    if not network.judge.weights.any():
        # With no false alarm to learn from, it has no grounds to draw more than the best candidate.
        network.judge.bias.zero_()
    odds = torch.full((len(shots),), -torch.inf)
    odds[found] = network.judge(evidence).diff()[:, 0].cpu()
    best = torch.stack([odds.where(example == index, -torch.inf).argmax() for index in range(len(bench.examples))])
    # The diagnosis is learnt from real lesions and, where a scan has no mask, from its best candidate.
    teaches = real == 1
    teaches[best] |= real[best] < 0
    weights = torch.ones(values.shape[1])
    weights[-SHAPE:] = SHAPE_WEIGHT
    return _Rows(values, example, targets[example].where(teaches[:, None], torch.nan), weights), best, odds[best]


def _expert_scores(expert: KernelRidge, rows: _Rows, parts: torch.Tensor) -> torch.Tensor:
    def fit_and_score(train: torch.Tensor, test: torch.Tensor) -> torch.Tensor:
        expert.fit(rows.values[train], rows.targets[train], weights=rows.weights)
        return expert(rows.values[test])

    return _cross_fit(fit_and_score, parts[rows.example])


def _novelty(usual: Projection, values: torch.Tensor, parts: torch.Tensor) -> torch.Tensor:
    def fit_and_score(train: torch.Tensor, test: torch.Tensor) -> torch.Tensor:
        usual.fit(values[train], weights=torch.ones(values.shape[1]))
        return usual.residual(values[test])

    return _cross_fit(fit_and_score, parts)


def _cross_fit(
    fit_and_score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], parts: torch.Tensor
) -> torch.Tensor:
    """Each row's score from a fit that has not seen its part. The last fit, which stays, is to all rows."""
    held_out = [parts == part for part in parts.unique()] if parts.any() else []
    pieces = [fit_and_score(~held, held).cpu() for held in held_out]
    everyone = torch.ones_like(parts, dtype=torch.bool)
    scores = fit_and_score(everyone, everyone).cpu()
    for held, piece in zip(held_out, pieces, strict=True):
        scores[held] = piece
    return scores
