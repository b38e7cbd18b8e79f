"""Masks that lie beside their scans, where `x_mask*.png` belongs to `x.png`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sonocad.cohort.identifiers import folded

_MASK_NAME = re.compile(r"(.+?)_mask(?![a-z]).*")


def stem(name: str) -> str:
    """A name without its extension. The end of `1.2.840.5`, as archives name their files, is not one."""
    return re.sub(r"(?<=.)\.[a-z]{3,5}(\.gz)?$", "", folded(name))


def pair_masks(files: Sequence[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each image with its masks, and the masks that belong to no image."""
    masks = defaultdict(list)
    images = []
    for file in files:
        if match := _MASK_NAME.fullmatch(stem(file.name)):
            masks[file.parent, stem(match[1])].append(file)
        else:
            images.append(file)
    paired = {image: masks.get((image.parent, stem(image.name)), []) for image in images}
    used = {mask for own in paired.values() for mask in own}
    return paired, [mask for own in masks.values() for mask in own if mask not in used]
