"""How well a model finds boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.apps.detection.metrics.coco import COCOMetric
from monai.apps.detection.metrics.matching import matching_batch
from monai.data.box_utils import box_iou

from sonocad.evaluation.bootstrap import Bootstrap, Figure
from sonocad.evaluation.diagnosis import Scored

IOU = 0.5

Matches = list[dict[int, dict[str, np.ndarray]]]

_COCO = COCOMetric(["target"], [IOU], (IOU, IOU, 0.05), max_detection=[100], per_class=False, verbose=False)


def match(detections: Sequence[Any], references: Sequence[Any]) -> Matches:
    """For each image, its detections (x0 y0 x1 y1 score) matched to its reference boxes."""
    found = [np.array(some, np.float32).reshape(-1, 5) for some in detections]
    wanted = [np.array(some, np.float32).reshape(-1, 4) for some in references]
    return matching_batch(
        iou_fn=box_iou,  # type: ignore[arg-type]
        iou_thresholds=[IOU],
        pred_boxes=[some[:, :4] for some in found],
        pred_classes=[np.zeros(len(some), int) for some in found],
        pred_scores=[some[:, 4] for some in found],
        gt_boxes=wanted,
        gt_classes=[np.zeros(len(some), int) for some in wanted],
    )


def average_precision(matches: Matches) -> float:
    """COCO's: the mean, over 101 levels of recall, of the best precision at that recall or more."""
    return float(_COCO(matches)[0][f"AP_IoU_{IOU:.2f}_MaxDet_100"])


def precision_and_recall(weights: np.ndarray, matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `weights`, after each detection from the surest down. Without a target, recall is NaN."""
    images = {index: found[0] for index, found in enumerate(matches) if found}
    owners = np.concatenate([np.full(len(image["dtScores"]), index) for index, image in images.items()])
    order = np.argsort(-np.concatenate([image["dtScores"] for image in images.values()]), kind="stable")
    right = np.concatenate([image["dtMatches"].ravel() for image in images.values()])[order]
    wanted = weights[:, list(images)] @ [len(image["gtIgnore"]) for image in images.values()]
    counts = weights[:, owners[order]]
    hits = (counts * right).cumsum(1)
    return hits / counts.cumsum(1).clip(1), hits / np.where(wanted, wanted, np.nan)[:, None]


def resampled_average_precision(weights: np.ndarray, matches: Matches) -> np.ndarray:
    """The same for each row of `weights`: MONAI would take a minute over the bootstrap's resamples."""
    values = []
    for some in np.array_split(weights, 20):  # in batches, to spare memory
        for precision, recall in zip(*precision_and_recall(some, matches), strict=True):
            best = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
            reached = np.searchsorted(recall, _COCO.recall_thresholds)
            values.append(np.nan if np.isnan(recall).any() else best[reached].mean())
    return np.array(values)


def box_matches(boxed: Scored) -> Matches:
    return match([found.detections or () for _, found in boxed], [case.target_box or () for case, _ in boxed])


def detection_figures(boxed: Scored, bootstrap: Bootstrap) -> dict[str, Figure]:
    """Average precision and false alarms. The baseline is a centred box, half as wide and high as the image."""
    matches = box_matches(boxed)
    target = np.array([case.target_box is not None for case, _ in boxed])
    figures = {}
    if target.any():
        centred = [[*np.outer((0.25, 0.75), p.grid[::-1]).ravel(), 1] if p.grid else () for _, p in boxed]
        trivial = average_precision(match(centred, [case.target_box or () for case, _ in boxed]))
        values = np.append(average_precision(matches), resampled_average_precision(bootstrap.weights[1:], matches))
        interval = bootstrap.logit_interval(values, target)
        figures["average_precision"] = bootstrap.figure(values, interval, baseline=trivial, n=len(boxed))
    if not target.all():
        marked = np.array([prediction.box is not None or prediction.failed for _, prediction in boxed])
        figures["boxed_without_target"] = bootstrap.proportion(marked, ~target, baseline=1)
    return figures
