"""The outputs of a network's frozen blocks for the training images, computed once."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from monai.data import Dataset
from monai.networks.layers import AffineTransform

from sonocad.disk_list import DiskList
from sonocad.networks.precision import cpu_autocast
from sonocad.studies.salivary_tumor.model import TransferNet

_BATCH = 16
_AFFINE = AffineTransform(normalized=True, padding_mode="reflection", align_corners=False, reverse_indexing=False)


def view(image: torch.Tensor, row: int, number: int) -> torch.Tensor:
    """View 0 is the image, and 1 its mirror image. Later ones are also a little zoomed, turned and shifted."""
    image = image.flip(-1) if number % 2 else image
    if number < 2:
        return image
    zoom, stretch, turn, *shift = np.random.default_rng([row, number]).uniform(-1, 1, 5) * (0.15, 0.1, 0.15, 0.1, 0.1)
    matrix = torch.tensor([[[1 + zoom + stretch, -turn, shift[0]], [turn, 1 + zoom - stretch, shift[1]]]]).to(image)
    return _AFFINE(image[None], matrix)[0]


def frozen_outputs(
    network: TransferNet, dataset: Dataset, *, unfrozen: int, views: int, folder: Path | None
) -> DiskList[np.ndarray]:
    """Compute a (view, channel, ...) array for each row. They go to disk, since early blocks give very large ones."""
    frozen, device = network.split_blocks(unfrozen)[0].eval(), network.task_json.device

    @torch.no_grad()
    def outputs(rows: range) -> np.ndarray:
        images = [torch.as_tensor(dataset[row]["image"]).as_subclass(torch.Tensor) for row in rows]
        of_views = []
        for number in range(views):
            batch = torch.stack([view(image, row, number) for image, row in zip(images, rows, strict=True)])
            with cpu_autocast():
                maps = frozen(batch.to(device)).float()
            of_views.append(maps if unfrozen else maps.mean((2, 3), keepdim=True))
        return torch.stack(of_views, 1).half().contiguous().cpu().numpy()

    batches = (range(len(dataset))[start : start + _BATCH] for start in range(0, len(dataset), _BATCH))
    return DiskList(chain.from_iterable(map(outputs, batches)), folder)


class FrozenRows(torch.utils.data.Dataset):
    """Some rows of `frozen_outputs`, each in a view drawn at random."""

    def __init__(
        self, outputs: DiskList[np.ndarray] | list[np.ndarray], labels: torch.Tensor, rows: Sequence[int] | np.ndarray
    ) -> None:
        self.outputs, self.labels, self.rows = outputs, labels, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = self.rows[index]
        views = self.outputs[row]
        return {"image": torch.tensor(views[torch.randint(len(views), ())]).float(), "label": self.labels[row]}
