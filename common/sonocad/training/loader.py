"""The data loader of the training configs."""

import math
from typing import Any

from monai.data import DataLoader, DistributedSampler

from sonocad.training.distributed import world_size


class ShardedDataLoader(DataLoader):
    """MONAI's `DataLoader`. Under torchrun, each rank loads only its own share, through a `DistributedSampler`.

    `batch_size` is that of all ranks together. With `shuffle`, as for training, a few cases are repeated so that all
    ranks take equally many steps. Without it, as for validation, each case is loaded once.
    """

    def __init__(
        self, dataset: Any, *, batch_size: int, shuffle: bool = False, drop_last: bool = False, **options: Any
    ) -> None:
        # A rank without any validation case would leave the others waiting. Each then validates them all.
        if world_size() > 1 and (shuffle or len(dataset) >= world_size()):
            options["sampler"] = sampler = DistributedSampler(dataset, even_divisible=shuffle, shuffle=shuffle)
            batch_size = batch_per_rank(batch_size)
            shuffle, drop_last = False, drop_last and len(sampler) > batch_size
        super().__init__(dataset, batch_size=batch_size, shuffle=shuffle, drop_last=drop_last, **options)


def batch_per_rank(batch_size: int) -> int:
    """One rank's share of a batch, rounded up. Batch norm needs two cases, so a share is never cut below that."""
    return max(math.ceil(batch_size / world_size()), min(batch_size, 2))
