"""The generalist's prediction for one scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from scipy.special import expit

from sonocad.networks.decision import call, rule_outputs
from sonocad.parallel import each
from sonocad.studies.generalist.candidates import Finding, examine, find_candidates
from sonocad.studies.generalist.encoder import Features
from sonocad.studies.generalist.fusion import Scores
from sonocad.studies.generalist.model import Generalist, describe_scene, unmirror
from sonocad.studies.generalist.views import Scene

FURTHER_LESION = 1.0
"""The log-odds from which a candidate other than the best one is drawn too."""


def scored_views(network: Generalist) -> int:
    """How many whole views a diagnosis averages. Without crops there is time for more."""
    return 2 if network.outlines else 4


class GeneralistInferer(Inferer):
    """Takes what `ToScened` gives. Besides the shared outputs it gives `heat` and `unfamiliar`."""

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        results = [_predict(Scene.of(image), network) for image in inputs]
        return {name: torch.stack([result[name].cpu() for result in results]) for name in results[0]}


def _predict(scene: Scene, network: Generalist) -> dict[str, torch.Tensor]:
    verdict, task = network.verdict, network.task
    views = scene.whole_views(network.scan_size, scored_views(network))
    features = list(each(lambda view: network.encoder.features(scene, view), views))
    crop, real = verdict.diagnosis.bias.new_zeros(1, len(task.classes)), verdict.diagnosis.bias.new_zeros(1)
    if network.outlines:
        maps = network.finder.maps(torch.stack([network.finder.tokens(view) for view in features]))
        rows = torch.stack([describe_scene(*pair) for pair in zip(features, maps, strict=True)])
        findings, odds = _findings(scene, network, unmirror(maps))
        real += odds[0]
        if verdict.crop_expert is not None:
            crop = verdict.crop_expert(torch.from_numpy(findings[0].descriptor)[None])
    else:
        rows = torch.stack([describe_scene(view, None) for view in features])
    novelty = verdict.usual.residual(rows[:2, verdict.texture.cpu()]).mean()[None]
    logits, presence = verdict(Scores(verdict.scene_expert(rows).mean(0)[None], novelty, crop, real))
    unfamiliar = bool(novelty > verdict.novelty_range[1]) or int(np.ptp(scene.pixels)) == 0
    outputs = {"unfamiliar": torch.tensor(unfamiliar)}
    drawn = bool(presence[0, 1] > presence[0, 0]) or unfamiliar
    if task.classes:
        probabilities = network.decision(logits[0])
        empty, threshold = int(verdict.empty_class), float(network.decision.threshold)
        # The class without a lesion is never predicted for an unfamiliar scan, so there is an outline to look at.
        ruled_out = [empty] if unfamiliar and empty >= 0 else []
        rule = rule_outputs("the scan is unlike the training scans", ruled_out, len(task.classes))
        outputs |= {name: batch[0] for name, batch in rule.items()}
        called = call(probabilities.cpu().numpy(), task=task, threshold=threshold, ruled_out=ruled_out)
        drawn = called != empty if empty >= 0 else drawn or bool(network.always_drawn[called])
        outputs |= {"logits": logits[0], "probabilities": probabilities}
    if not network.outlines:
        # A grade's score means "at least this grade", which for the lowest says nothing.
        target = max(called, task.ordered) if task.positive_index is None else max(task.positive_index, task.ordered)
        return outputs | {"heat": _relevance(features[0], network, int(target))[None]}
    kept = [finding for index, finding in enumerate(findings) if not index or odds[index] > FURTHER_LESION]
    mask = np.max([finding.view.paste(finding.outline, scene.pixels.shape) for finding in kept], 0) * drawn
    return outputs | {"mask": torch.from_numpy(mask)[None], "heat": torch.from_numpy(expit(unmirror(maps)[:1]))}


def _findings(scene: Scene, network: Generalist, maps: np.ndarray) -> tuple[Sequence[Finding], Sequence[float]]:
    """Every candidate as redrawn from its crop, the likeliest first, and their log-odds of being real."""
    refiner, candidates = network.refiner, find_candidates(maps, scene)
    views = [scene.crop_view(candidate.box, network.crop_size) for candidate in candidates]
    # The first candidate is nearly always the best, so its mirror image is worth the time.
    *features, mirrored = each(lambda view: network.encoder.features(scene, view), [*views, views[0].mirrored()])
    redrawn = refiner.maps(torch.stack([refiner.tokens(view) for view in (*features, mirrored)]))
    redrawn[0] = unmirror(redrawn[[0, -1]])
    features[0] = Features(
        (features[0].summary + mirrored.summary) / 2, (features[0].tokens + mirrored.tokens.flip(1)) / 2
    )
    findings = [examine(*parts, scene) for parts in zip(candidates, redrawn, features, views, strict=False)]
    odds = network.judge(torch.from_numpy(np.stack([finding.evidence for finding in findings]))).diff()[:, 0]
    order = odds.argsort(descending=True, stable=True).tolist()
    return [findings[index] for index in order], odds[order].tolist()


def _relevance(features: Features, network: Generalist, target: int) -> torch.Tensor:
    """How much each token raises a class's score, to first order, from 0 to 1."""
    expert = network.verdict.scene_expert
    with torch.enable_grad():
        tokens = features.tokens.clone().requires_grad_()
        score = expert(describe_scene(replace(features, tokens=tokens), None))[target]
        (gradient,) = torch.autograd.grad(score, tokens)
    usual = expert.projection.mean.view(-1, tokens.shape[-1])[1].cpu()
    relevance = (gradient * (features.tokens - usual)).sum(-1).clamp(min=0)
    return relevance / relevance.max().clamp(min=1e-12)
