"""What the backbone's last blocks are fine-tuned on."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from sonocad.studies.generalist.decoder import SUBPIXELS
from sonocad.studies.generalist.training_set import TrainingSet

_VIEWS = 24


class TuningViews(Dataset):
    """One of many views of each training scan, drawn anew in each epoch, with its label and mask."""

    def __init__(self, *, data: TrainingSet) -> None:
        self.data = data
        data.network.encoder.tuned.requires_grad_()

    def __len__(self) -> int:
        return len(self.data.items)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example, network = self.data.examples[index], self.data.network
        view = example.scan.whole_views(network.scan_size, _VIEWS)[int(torch.randint(_VIEWS, ()))]
        size = view.size // network.encoder.patch * SUBPIXELS
        mask = np.zeros((size, size)) if example.mask is None else view.sample(example.mask, size) / 255
        return {
            "image": example.scan.render(view),
            "mask": mask[None].astype(np.float32),
            "has_mask": example.mask is not None,
            "label": example.label,
        }
