"""The synovitis study's augmentation: four crops, each plain, noisy and equalised."""

from collections.abc import Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.transforms import HistogramNormalize

from sonocad.cohort import Box
from sonocad.studies.synovitis.detector_training import box_on_image
from sonocad.studies.synovitis.model import SynovitisModel
from sonocad.studies.synovitis.window import grading_window
from sonocad.training.runner import Workspace
from sonocad.training.tabular import rows_with_label
from sonocad.transforms.network_input import resize, standardise

CROPS = 4
VARIANTS = ("plain", "noisy", "equalised")

_CROP_SHARE = 0.9
_NOISE = 10
"""In grey levels of 255."""


def start_grader(*, network: SynovitisModel, scans: Dataset, workspace: Workspace) -> None:
    """Load the pretrained weights, and settle each scan's box.

    A scan without a box of its own gets the detector's best one, as a new scan would. Otherwise healthy joints, which
    often have none, would be known by the window's width.
    """
    network.eval().start_grader()
    if network.detector is None:
        return
    for row in range(len(scans)):
        item = scans[row]
        scan = torch.as_tensor(item["image"])
        boxes = box_on_image(item, scan.shape[-2:]) if item["box"] else network.detect(scan)[0]
        workspace.saved.setdefault("boxes", {})[row] = boxes[0].tolist() if len(boxes) else None


class Twelvefold(torch.utils.data.Dataset):
    """Twelve windows of each labelled scan in `scans`, which are the training part of a fold.

    With a detector, three crops are of the window around the scan's box. The last is of the scan area, on which a
    scan without a detection is graded.

    Args:
        augment: if false, all twelve are the plain window, so that an ablation keeps the number of steps.
    """

    def __init__(
        self,
        *,
        scans: Dataset,
        workspace: Workspace,
        window_size: Sequence[int],
        window_margin: Sequence[float],
        augment: bool,
        mirror: bool,
    ) -> None:
        self.scans, self.augment, self.mirror = scans, augment, mirror
        self.window_size, self.window_margin = window_size, window_margin
        self.rows = rows_with_label(scans)
        self.boxes = workspace.saved.get("boxes", {})

    def __len__(self) -> int:
        return len(self.rows) * CROPS * len(VARIANTS)

    def __getitem__(self, index: int) -> dict[str, Any]:
        position, copy = divmod(index, CROPS * len(VARIANTS))
        corner, variant = copy % CROPS, VARIANTS[copy // CROPS]
        row = self.rows[position]
        item = self.scans[row]
        scan = torch.as_tensor(item["image"])
        window = grading_window(scan.shape, self.boxes.get(row) if corner < CROPS - 1 else None, self.window_margin)
        x0, y0, x1, y1 = _corner(window, corner) if self.augment else window
        image = resize(scan[:1, y0:y1, x0:x1], self.window_size)
        if self.augment and variant == "noisy":
            image = image + _NOISE * torch.randn_like(image)
        if self.augment and variant == "equalised":
            image = torch.as_tensor(HistogramNormalize()(image)).as_subclass(torch.Tensor)
        if self.augment and self.mirror and torch.rand(()) < 0.5:
            image = image.flip(-1)
        return {"image": standardise(image), "label": item["label"]}


def _corner(window: Box, corner: int) -> Box:
    x0, y0, x1, y1 = window
    across, down = int((x1 - x0) * (1 - _CROP_SHARE)), int((y1 - y0) * (1 - _CROP_SHARE))
    left, top = x0 + across * (corner % 2), y0 + down * (corner // 2)
    return left, top, left + x1 - x0 - across, top + y1 - y0 - down
