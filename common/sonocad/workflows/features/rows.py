"""One row of a table: from its files to its features."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from sonocad.cohort import Case
from sonocad.errors import ImageError, Refusal
from sonocad.images import load_mask, read_header
from sonocad.images.faults import reading
from sonocad.images.load import decode_once, frame_index
from sonocad.images.masks import covers_volume, drawn_frame
from sonocad.images.scan import Decoded
from sonocad.radiomics.engine import extract
from sonocad.radiomics.levels import TooManyLevels
from sonocad.radiomics.settings import Settings
from sonocad.screen.dots import mask_from_dots, paint_out_dots


@dataclass(frozen=True, slots=True)
class Plan:
    """What a row's header says about it, which decides the table's columns."""

    frame: int | None = None
    dimensions: int = 2
    has_spacing: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Outcome:
    features: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def plan_row(case: Case, settings: Settings) -> Plan:
    """Decide which frame of a row to measure, or whether its whole volume.

    Without `frame`, a mask that is drawn on one frame chooses it. Otherwise a cine gives its middle frame, as in
    training. The pyradiomics engine takes a volume with a 3D mask whole.
    """
    plan = Plan(frame=case.frame)
    if case.fault:
        return replace(plan, error=case.fault)
    if not case.has_mask and not case.roi:
        return replace(plan, error="The row has no `mask` and no `roi`, so there is no region. Fill in one of them.")
    try:
        header = read_header(case.image)
        plan = replace(plan, has_spacing=bool(case.spacing_mm or header.spacing))
        if case.frame is not None or header.frames == 1:
            return plan
        is_3d = header.kind == "volume" and covers_volume(case.masks, case.image, value=case.mask_value)
        if is_3d and settings.engine == "pyradiomics":
            return replace(plan, dimensions=3)
        frame = drawn_frame(case.masks, case.image, value=case.mask_value)
    except ImageError as error:
        return replace(plan, error=str(error))
    if frame is not None or header.kind != "volume":
        return replace(plan, frame=frame_index(frame, header.frames))
    if is_3d:
        remedy = "Name a slice in `frame`, or add --engine pyradiomics for 3D features."
        return replace(plan, error=f"{case.image} is a volume, and the sonocad engine is 2D. {remedy}")
    return replace(plan, error=f"{case.image} is a volume but its region is 2D. Name the slice in `frame`.")


def measure_row(case: Case, plan: Plan, settings: Settings) -> Outcome:
    """Measure one row. A wrong bin width is a `Refusal`, since all rows must share one width."""
    if plan.error:
        return Outcome(error=plan.error)
    try:
        image, mask, spacing = _load(case, plan)
        return Outcome(extract(image, mask, settings, spacing=spacing))
    except TooManyLevels as error:
        raise Refusal(f"{case.where}: {error}") from None
    except ImageError as error:
        return Outcome(error=str(error))


def _load(case: Case, plan: Plan) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """The grey image, its region and its spacing. Pixels keep their type, which PyRadiomics's values depend on."""
    with reading(case.image):
        file = decode_once(case.image)
        pixels = file.pixels[frame_index(plan.frame, file.header.frames)] if plan.dimensions == 2 else file.pixels

    def from_files(frame: int | None) -> np.ndarray:
        return load_mask(case.masks, file.header.shape, frame, value=case.mask_value, image=case.image)

    if plan.dimensions == 3:
        mask = np.stack([from_files(frame) for frame in range(file.header.frames)])
    elif case.masks:
        mask = from_files(plan.frame)
    elif case.dotted:
        pixels, mask = _from_dots(pixels, str(case.image))
    else:
        mask = _from_roi(case, file.header.shape)
    return _grey(pixels), mask, _spacing(case, file)[-plan.dimensions :]


def _from_dots(pixels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The image without its dots, which would pass for bright tissue, and the region inside them."""
    picture = np.moveaxis(pixels, -1, 0)
    return np.moveaxis(paint_out_dots(picture, name=name), 0, -1), mask_from_dots(picture, name=name)


def _from_roi(case: Case, shape: tuple[int, int]) -> np.ndarray:
    assert case.roi is not None
    x0, y0, x1, y1 = case.roi
    if y1 > shape[0] or x1 > shape[1]:
        raise ImageError(f"`roi` reaches past the image, which is {shape[1]} x {shape[0]} pixels. Correct it.")
    mask = np.zeros(shape, bool)
    mask[y0:y1, x0:x1] = True
    return mask


def _grey(pixels: np.ndarray) -> np.ndarray:
    """BT.601 luma. The grey pixels of a colour picture keep their exact value, and with it their bin."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:])).convert("L")).reshape(
            pixels.shape[:-1]
        )
    return pixels @ np.array([299.0, 587.0, 114.0]) / 1000


def _spacing(case: Case, file: Decoded) -> list[float]:
    """(slice, row, column) in millimetres. Where those are unknown, a pixel is 1 wide."""
    header = file.header
    if header.spacing and file.affine is not None and not case.spacing_mm:  # the header's figures are rounded
        return np.linalg.norm(file.affine[:3, 2::-1], axis=0).tolist()
    return [1.0, *(header.spacing_with(case.spacing_mm) or (header.aspect, 1.0))][-3:]
