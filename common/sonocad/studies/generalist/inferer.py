"""The generalist's prediction for one scan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from scipy.special import expit

from sonocad.networks.decision import call, rule_outputs
from sonocad.studies.generalist.candidates import RefinedCandidate, find_candidates, refine
from sonocad.studies.generalist.encoder import Engine
from sonocad.studies.generalist.features import FeatureExtractor, Features
from sonocad.studies.generalist.fusion import Scores
from sonocad.studies.generalist.model import Generalist, describe_scan, unmirror
from sonocad.studies.generalist.views import PreparedScan

FURTHER_LESION = 1.0
"""The log-odds from which a candidate other than the best one is drawn too."""


def scored_views(network: Generalist) -> int:
    """How many whole views a diagnosis averages. Without crops there is time for more."""
    return 2 if network.outlines else 4


class GeneralistInferer(Inferer):
    """Takes what `ToScened` gives. Besides the shared outputs it gives `heat` and `unfamiliar`."""

    def __init__(self, *, engine: Engine = "auto") -> None:
        self.engine = engine

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        extract = FeatureExtractor(network.encoder, engine=self.engine)
        results = [_predict(PreparedScan.of(image), network, extract) for image in inputs]
        return {name: torch.stack([result[name].cpu() for result in results]) for name in results[0]}


def _predict(scan: PreparedScan, network: Generalist, extract: FeatureExtractor) -> dict[str, torch.Tensor]:
    fusion, task = network.fusion, network.task
    views = scan.whole_views(network.scan_size, scored_views(network))
    features = extract([(scan, view) for view in views])
    crop, real = fusion.diagnosis.bias.new_zeros(1, len(task.classes)), fusion.diagnosis.bias.new_zeros(1)
    if network.outlines:
        maps = network.coarse.maps(torch.stack([network.coarse.tokens(view) for view in features]))
        rows = torch.stack([describe_scan(*pair) for pair in zip(features, maps, strict=True)])
        refined, odds = _refine_candidates(scan, network, extract, unmirror(maps))
        real += odds[0]
        if fusion.crop_head is not None:
            crop = fusion.crop_head(torch.from_numpy(refined[0].descriptor)[None])
    else:
        rows = torch.stack([describe_scan(view, None) for view in features])
    novelty = fusion.novelty.residual(rows[:2, fusion.texture.cpu()]).mean()[None]
    logits, presence = fusion(Scores(fusion.scan_head(rows).mean(0)[None], novelty, crop, real))
    unfamiliar = bool(novelty > fusion.novelty_range[1]) or int(np.ptp(scan.pixels)) == 0
    outputs = {"unfamiliar": torch.tensor(unfamiliar)}
    drawn = bool(presence[0, 1] > presence[0, 0]) or unfamiliar
    if task.classes:
        probabilities = network.decision(logits[0])
        empty, threshold = int(fusion.empty_class), float(network.decision.threshold)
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
    kept = [one for index, one in enumerate(refined) if not index or odds[index] > FURTHER_LESION]
    mask = np.max([one.view.paste(one.outline, scan.pixels.shape) for one in kept], 0) * drawn
    return outputs | {"mask": torch.from_numpy(mask)[None], "heat": torch.from_numpy(expit(unmirror(maps)[:1]))}


def _refine_candidates(
    scan: PreparedScan, network: Generalist, extract: FeatureExtractor, maps: np.ndarray
) -> tuple[Sequence[RefinedCandidate], Sequence[float]]:
    """Every candidate as outlined in its crop, the likeliest first, and their log-odds of being real."""
    decoder, candidates = network.fine, find_candidates(maps, scan)
    views = [scan.crop_view(candidate.box, network.crop_size) for candidate in candidates]
    # The first candidate is nearly always the best, so its mirror image is worth the time.
    *features, mirrored = extract([(scan, view) for view in (*views, views[0].mirrored())])
    fine_maps = decoder.maps(torch.stack([decoder.tokens(view) for view in (*features, mirrored)]))
    fine_maps[0] = unmirror(fine_maps[[0, -1]])
    features[0] = features[0].mean_with_mirrored(mirrored)
    refined = [refine(*parts, scan) for parts in zip(candidates, fine_maps, features, views, strict=False)]
    odds = network.candidate_head(torch.from_numpy(np.stack([one.evidence for one in refined]))).diff()[:, 0]
    order = odds.argsort(descending=True, stable=True).tolist()
    return [refined[index] for index in order], odds[order].tolist()


def _relevance(features: Features, network: Generalist, target: int) -> torch.Tensor:
    """How much each token raises a class's score, to first order, from 0 to 1."""
    head = network.fusion.scan_head
    with torch.enable_grad():
        tokens = features.tokens.clone().requires_grad_()
        score = head(describe_scan(replace(features, tokens=tokens), None))[target]
        (gradient,) = torch.autograd.grad(score, tokens)
    typical = head.projection.mean.view(-1, tokens.shape[-1])[1].cpu()
    relevance = (gradient * (features.tokens - typical)).sum(-1).clamp(min=0)
    return relevance / relevance.max().clamp(min=1e-12)
