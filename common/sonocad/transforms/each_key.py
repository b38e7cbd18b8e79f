"""The dictionary form of an array transform."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform


class EachKey(MapTransform):
    """Apply `transform` to each key. MONAI's `Lambdad` would also turn arrays into tensors."""

    transform: Callable[[Any], Any]

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        return item | {key: self.transform(item[key]) for key in self.key_iterator(item)}
