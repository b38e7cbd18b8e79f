"""The user's box and clicks, as channels of the image. An inferer gets nothing else."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from sonocad.cohort.case import Box, Click
from sonocad.cohort.inspection import bounding_box
from sonocad.errors import ImageError


class AddPromptsd(Transform):
    """Give a grey `image` two more channels: 1 inside `roi`, and the number of each of `clicks` on its pixel.

    Clicks count from 1, and the number of one that removes is negative. Of two on one pixel, the later one holds.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        rows, columns = data["image"].shape[1:]
        image = np.zeros((3, rows, columns), np.int16)
        image[0] = np.asarray(data["image"][0]).round()
        x0, y0, x1, y1 = np.clip(data.get("roi") or (0, 0, 0, 0), 0, None)
        image[1, y0:y1, x0:x1] = 1
        size = f"{data.get('path')}, which is {columns} x {rows} pixels"
        if not image[1].any():
            raise ImageError(f"There is no `roi` inside {size}. Write x0 y0 x1 y1 of a box around the target.")
        for number, (x, y, is_foreground) in enumerate(data.get("clicks", ()), 1):
            if not (0 <= x < columns and 0 <= y < rows):
                raise ImageError(f"The click at {x} {y} lies outside {size}. Correct `clicks`.")
            image[2, int(y), int(x)] = number if is_foreground else -number
        return dict(data) | {"image": image}


def read_prompts(image: torch.Tensor) -> tuple[np.ndarray, Box, list[Click]]:
    """The uint8 scan, the box and the clicks in their order."""
    scan, region, numbers = image.cpu().numpy()
    box = bounding_box(region)
    if box is None:
        raise ImageError("This model outlines what is boxed, and the image's second channel marks no box.")
    rows, columns = np.nonzero(numbers != 0)
    clicks = sorted(zip(numbers[rows, columns].tolist(), columns.tolist(), rows.tolist(), strict=True), key=_order)
    return scan.astype(np.uint8), box, [(x, y, number > 0) for number, x, y in clicks]


def _order(click: tuple[int, int, int]) -> int:
    return abs(click[0])
