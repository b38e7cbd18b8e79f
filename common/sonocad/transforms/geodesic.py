"""Outlining a lesion with a geodesic active contour."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.config import KeysCollection, NdarrayOrTensor
from monai.transforms import MapTransform, Transform
from monai.utils import convert_to_dst_type, convert_to_numpy, ensure_tuple

from sonocad.contour import ContourError, Settings, outline
from sonocad.errors import SonocadError


class GeodesicContour(Transform):
    """Turn a grey image into the 0/1 mask of the lesion in `roi`: Otsu's threshold, an ellipse, then a level set.

    It takes (1, row, column) or (1, slice, row, column). `settings` are those of `sonocad.contour.Settings`, and
    `sonocad.contour.outline` describes the call's arguments and errors.

    Example:
        mask = GeodesicContour(polarity="dark")(image, roi=(40, 30, 120, 100))
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)

    def __call__(  # type: ignore[override]
        self,
        img: NdarrayOrTensor,
        roi: Sequence[float] | None,
        slice: int | None = None,
        spacing: Sequence[float] | None = None,
    ) -> NdarrayOrTensor:
        if roi is None:
            raise ContourError("The contour needs a `roi`. Give x0 y0 x1 y1 of a box around the lesion.", "region")
        if img.ndim not in (3, 4) or len(img) != 1:
            raise ContourError(
                f"The image has shape {tuple(img.shape)}. Give one channel (see `ToGrey`) of a slice or a volume.",
                "region",
            )
        mask = outline(convert_to_numpy(img)[0], roi, self.settings, slice=slice, spacing=spacing)
        return convert_to_dst_type(mask[None], img)[0]


class GeodesicContourd(MapTransform):
    """Dictionary form of `GeodesicContour`. Each key's mask goes under its entry in `mask_keys`.

    After a crop, `roi` still refers to the original image, and `window` says where the array lies in that.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        mask_keys: KeysCollection = "mask",
        roi_key: str = "roi",
        slice_key: str = "frame",
        spacing_key: str = "spacing",
        allow_missing_keys: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.mask_keys = ensure_tuple(mask_keys)
        if len(self.mask_keys) != len(self.keys):
            raise SonocadError(f"`mask_keys` is {mask_keys!r}. Give one for each of the keys {self.keys}.")
        self.roi_key, self.slice_key, self.spacing_key = roi_key, slice_key, spacing_key
        self.contour = GeodesicContour(**settings)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        item = dict(data)
        roi = item.get(self.roi_key)
        if roi is not None:
            corner = item.get("window", (0, 0))
            roi = [edge - corner[axis % 2] for axis, edge in enumerate(roi)]
        for key, mask_key in self.key_iterator(item, self.mask_keys):
            spacing = item.get(self.spacing_key)
            if spacing is not None and len(spacing) == 2:  # a table gives the pixel size, but no gap between slices
                spacing = None
            item[mask_key] = self.contour(item[key], roi, item.get(self.slice_key), spacing)
        return item
