"""LabelMe's and COCO's JSON files. Each shape is filled as its own tool fills it."""

import base64
import io
import json
import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sonocad.images.cache import cached_by_file
from sonocad.images.faults import Unusable
from sonocad.images.masks.choice import Choice, Segment, choose_segments
from sonocad.images.masks.placement import Patch, Target, require_size

_MAX_BYTES = 500_000_000
_LABELME_AREAS = ("polygon", "rectangle", "oriented_rectangle", "circle", "mask")


def read(path: Path, choice: Choice, target: Target) -> list[Patch]:
    document = _parse(path)
    if isinstance(document, dict) and "shapes" in document:
        regions = _labelme(document, choice, target)
    elif isinstance(document, dict) and {"images", "annotations"} <= document.keys():
        regions = _coco(document, choice, target)
    else:
        raise Unusable("is neither LabelMe's nor COCO's JSON; export it as one of these, or as PNG")
    union = np.zeros((1, *target.shape), bool)
    for region in regions:
        if not region.any():
            raise Unusable("has a shape that does not overlap its image; check that the two belong together")
        union |= region
    return [Patch(union)]


@cached_by_file(entries=1)
def _parse(path: Path) -> Any:
    """Cached, since one COCO file serves a whole cohort."""
    if path.stat().st_size > _MAX_BYTES:
        raise Unusable(f"is past the limit of {_MAX_BYTES:,} bytes; export fewer images into one file")
    return json.loads(path.read_bytes())


def _labelme(document: dict[str, Any], choice: Choice, target: Target) -> list[np.ndarray]:
    if document.get("imageHeight"):
        require_size((document["imageHeight"], document["imageWidth"]), target)
    shapes = [(Segment(None, shape["label"]), shape) for shape in document["shapes"]]
    areas = [(segment, shape) for segment, shape in shapes if (shape.get("shape_type") or "polygon") in _LABELME_AREAS]
    chosen = choose_segments((segment for segment, _ in (areas if choice.label is None and areas else shapes)), choice)
    regions = [_labelme_area(shape, target) for segment, shape in areas if segment in chosen]
    if chosen and not regions:
        raise Unusable("has only lines or points, which enclose no area; draw a polygon")
    return regions


def _labelme_area(shape: dict[str, Any], target: Target) -> np.ndarray:
    canvas = Image.new("1", target.shape[::-1])
    draw, kind = ImageDraw.Draw(canvas), shape.get("shape_type")
    points = [(float(x), float(y)) for x, y in shape["points"]]
    _require_near(points, target)
    if kind == "circle":
        (x, y), radius = points[0], math.dist(*points)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill=1, outline=1)
    elif kind == "rectangle":
        draw.rectangle((*np.min(points, axis=0), *np.max(points, axis=0)), fill=1, outline=1)
    elif kind == "mask":
        with Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"]) as stamp:
            _require_near(stamp.size, target)
            canvas.paste(Image.fromarray(np.asarray(stamp.convert("L")) > 0), (int(points[0][0]), int(points[0][1])))
    else:
        draw.polygon(points, fill=1, outline=1)
    return np.asarray(canvas) > 0


def _coco(document: dict[str, Any], choice: Choice, target: Target) -> list[np.ndarray]:
    entry = _coco_entry(document["images"], target.path)
    require_size((entry["height"], entry["width"]), target)
    names = {category["id"]: category["name"] for category in document.get("categories", ())}
    own = [
        (Segment(item["category_id"], names.get(item["category_id"])), item)
        for item in document["annotations"]
        if item["image_id"] == entry["id"]
    ]
    chosen = choose_segments((segment for segment, _ in own), choice)
    return [_coco_area(item.get("segmentation"), target) for segment, item in own if segment in chosen]


def _coco_entry(entries: list[dict[str, Any]], image: Path | None) -> dict[str, Any]:
    """The entry with the image's file name. Among namesakes, that which shares the most folders with it."""
    if image is None:
        raise Unusable("lists images by name; say which image it is for")
    scores = []
    for entry in entries:
        shared = 0
        if entry["file_name"].casefold().endswith(image.name.casefold()):
            for own, listed in zip(image.absolute().parts[::-1], PureWindowsPath(entry["file_name"]).parts[::-1]):  # noqa: B905
                if own.casefold() != listed.casefold():
                    break
                shared += 1
        scores.append(shared)
    if not any(scores):
        raise Unusable(f"does not list {image.name}; give the scan under the name that it was annotated with")
    if scores.count(max(scores)) > 1:
        raise Unusable(f"lists {image.name} more than once; keep the scans in the folders that it names")
    return entries[scores.index(max(scores))]


def _coco_area(segmentation: Any, target: Target) -> np.ndarray:
    from pycocotools import mask as coco

    if not segmentation:
        raise Unusable("has a box without an outline for this image; export it with segmentations")
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]  # four numbers would pass for a box
        _require_near(np.concatenate(polygons), target)
        encoded = coco.merge(coco.frPyObjects(polygons, *target.shape))
    else:
        require_size(segmentation["size"], target)
        encoded = segmentation
        if isinstance(segmentation["counts"], list):
            if sum(segmentation["counts"]) != math.prod(target.shape):
                raise EOFError
            encoded = coco.frPyObjects(segmentation, *target.shape)
    return coco.decode(encoded) > 0


def _require_near(coordinates: Any, target: Target) -> None:
    """Filling takes time and memory in proportion to the coordinates."""
    if not (np.abs(coordinates) <= 10 * max(target.shape)).all():
        raise Unusable("has a shape that reaches far outside its image; check that the two belong together")
