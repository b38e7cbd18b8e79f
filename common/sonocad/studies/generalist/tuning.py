"""What the backbone is fine-tuned on."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from sonocad.studies.generalist.decoder import SUBPIXELS
from sonocad.studies.generalist.training_set import TrainingSet, lesion_boxes

_VIEWS = 24
_CROP_SHARE = 0.35


class TuningViews(Dataset):
    """One view of each training scan or of its target, drawn anew in each epoch, with its label and mask."""

    def __init__(self, *, data: TrainingSet) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example, network = self.data.examples[index], self.data.network
        scan, boxes, side = example.scan, lesion_boxes(example.mask), network.crop_size
        if boxes and torch.rand(()) < _CROP_SHARE:
            views = scan.jittered_crop_views(boxes[0], side, _VIEWS)
        else:
            views = scan.whole_views(side, _VIEWS)
        view, size = views[int(torch.randint(_VIEWS, ()))], side // network.encoder.patch * SUBPIXELS
        mask = np.zeros((size, size)) if example.mask is None else view.sample(example.mask.max(0), size) / 255
        return {
            "image": scan.render(view),
            "mask": mask[None].astype(np.float32),
            "has_mask": example.mask is not None,
            "label": example.label,
        }
