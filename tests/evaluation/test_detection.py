import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sonocad.evaluation.detection import average_precision, match, resampled_average_precision


def scene(seed):
    """Images with and without a target, each with up to three detections of which some are near it."""
    rng = np.random.default_rng(seed)
    references = [
        np.add(np.tile(rng.integers(50, 99, 2), 2), (0, 0, 60, 20)) if image % 4 else () for image in range(1, 16)
    ]
    detections = [
        [
            [*(box if len(box) else (5, 5, 50, 50)) + rng.integers(-9, 9, 4), rng.random()]
            for _ in range(rng.integers(index == 0, 4))
        ]
        for index, box in enumerate(references)
    ]
    return detections, references


def pycocotools(detections, references):
    def entry(image, box):
        return {"image_id": image, "category_id": 1, "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]]}

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(references))],
        "categories": [{"id": 1}],
        "annotations": [
            entry(image, box) | {"id": image + 1, "area": 1, "iscrowd": 0}
            for image, box in enumerate(references)
            if len(box)
        ],
    }
    truth.createIndex()
    found = [entry(image, box) | {"score": box[4]} for image, boxes in enumerate(detections) for box in boxes]
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.params.iouThrs = np.array([0.5])
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][0, :, 0, 0, -1].mean()


@given(st.integers(0, 10_000))
def test_average_precision_equals_pycocotools(seed):
    assert average_precision(match(*scene(seed))) == pytest.approx(pycocotools(*scene(seed)))


@given(st.integers(0, 10_000))
def test_a_resample_equals_monais_value_on_repeated_images(seed):
    matches, counts = match(*scene(seed)), np.random.default_rng(seed).integers(0, 3, 15) + np.eye(15, dtype=int)[0]
    repeated = [image for image, count in zip(matches, counts, strict=True) for _ in range(count)]
    assert resampled_average_precision(counts[None], matches) == pytest.approx(average_precision(repeated))


def test_a_detector_that_finds_nothing_scores_zero():
    matches = match([[], []], [(0, 0, 9, 9), ()])
    assert average_precision(matches) == resampled_average_precision(np.ones((1, 2)), matches) == 0
