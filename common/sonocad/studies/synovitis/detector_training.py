"""Training a detector with MONAI's supervised trainer."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import PrepareBatch
from monai.inferers import Inferer
from monai.transforms import Transform
from monai.utils import convert_to_tensor

from sonocad.studies.synovitis.detector import Detector

_ROW_FIRST = [1, 0, 3, 2]


def box_on_image(item: Mapping[Any, Any], shape: Sequence[int]) -> torch.Tensor:
    """Move an item's `box` to an image of `shape` that covers its `window`. The result has one row, or none."""
    left, top, right, bottom = item["window"]
    scale = torch.tensor([shape[1] / (right - left), shape[0] / (bottom - top)] * 2)
    boxes = (torch.tensor(item["box"] or ()).view(-1, 4) - torch.tensor([left, top] * 2)) * scale
    return _with_area(boxes.clamp(torch.zeros(4), torch.tensor([shape[1], shape[0]] * 2)))


def _with_area(boxes: torch.Tensor) -> torch.Tensor:
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]


class ToBoxesd(Transform):
    """Add `boxes` on the preprocessed image, with the row first, as MONAI's box transforms take them."""

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return dict(data) | {"boxes": box_on_image(data, data["image"].shape[-2:])[:, _ROW_FIRST]}


def boxed_rows(items: Sequence[Mapping[str, Any]]) -> list[int]:
    """List the rows with a box, or with an empty mask to say that there is nothing to find."""
    return [row for row, item in enumerate(items) if item["box"] or item["mask"]]


def start_detector(*, detector: Detector, dataset: Dataset, image_size: Sequence[int]) -> None:
    rows = [row for row, item in enumerate(dataset.data) if item["box"]]
    detector.start(torch.cat([box_on_image(dataset[row], image_size) for row in rows]))


class PrepareBoxes(PrepareBatch):
    """A detector works out its own losses, so the boxes go to the inferer."""

    def collate(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        images, boxes = (
            [convert_to_tensor(item[key], track_meta=False) for item in items] for key in ("image", "boxes")
        )
        return {"image": torch.stack(images), "boxes": [_with_area(some.float()[:, _ROW_FIRST]) for some in boxes]}

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        return batchdata["image"].to(device), None, ([boxes.to(device) for boxes in batchdata["boxes"]],), {}


class DetectionInferer(Inferer):
    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        return network.detector.losses(inputs, *args)


def summed_loss(losses: Mapping[str, torch.Tensor], targets: None) -> torch.Tensor:
    return torch.stack(list(losses.values())).sum()
