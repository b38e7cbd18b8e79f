"""One row of a table: from its files to its features."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sonocad.cohort import Case
from sonocad.errors import ImageError
from sonocad.images import load_mask, read_header
from sonocad.images.faults import reading
from sonocad.images.itk_files import readable
from sonocad.images.load import decode_once, frame_index
from sonocad.images.masks import covers_volume, drawn_frame
from sonocad.images.scan import Decoded
from sonocad.radiomics.engine import extract
from sonocad.radiomics.itk import Placement
from sonocad.radiomics.robustness import perturbed_masks
from sonocad.radiomics.settings import Settings
from sonocad.screen.dots import mask_from_dots, paint_out_dots

_ITK_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")


@dataclass(frozen=True, slots=True)
class Plan:
    """What a row's header says about it, which decides the table's columns."""

    frame: int | None = None
    dimensions: int = 2
    has_spacing: bool = False
    error: str | None = None
    one_slice: bool = False
    """Whether it is a picture in a 3D file that is measured as a volume."""

    def adapt(self, settings: Settings) -> Settings:
        """Like PyRadiomics, leave out the Laplacians of a volume that has one slice."""
        if not self.one_slice:
            return settings
        return replace(settings, filters=[name for name in settings.filters if name != "log"])


class _Geometry(NamedTuple):
    spacing: tuple[float, ...]
    placement: Placement


def plan_row(case: Case, settings: Settings) -> Plan:
    """Decide which frame of a row to measure, or whether its whole volume.

    Without `frame`, a mask that is drawn on one frame chooses it. Otherwise a cine gives its middle frame, as in
    training. A volume with a 3D mask is taken whole. So is a 3D file of one slice under settings that were written
    for volumes, since that is how PyRadiomics takes it.
    """
    plan = Plan(frame=case.frame)
    if case.fault:
        return replace(plan, error=case.fault)
    if not case.has_mask and not case.roi:
        return replace(plan, error="The row has no `mask` and no `roi`, so there is no region. Fill in one of them.")
    try:
        header = read_header(case.image)
        plan = replace(plan, has_spacing=bool(case.spacing_mm or header.spacing))
        if case.frame is not None:
            return plan
        if header.frames == 1:
            if case.masks and _is_for_volumes(settings) and _itk_geometry(case.image, (1, *header.shape)):
                return replace(plan, dimensions=3, one_slice=True)
            return plan
        if header.kind == "volume" and covers_volume(case.masks, case.image, value=case.mask_value):
            return replace(plan, dimensions=3)
        frame = drawn_frame(case.masks, case.image, value=case.mask_value)
    except ImageError as error:
        return replace(plan, error=str(error))
    if frame is not None or header.kind != "volume":
        return replace(plan, frame=frame_index(frame, header.frames))
    return replace(plan, error=f"{case.image} is a volume but its region is 2D. Name the slice in `frame`.")


def _is_for_volumes(settings: Settings) -> bool:
    three_steps = isinstance(settings.resample, tuple) and len(settings.resample) == 3
    return "shape" in settings.classes or settings.force_2d or three_steps


def measure_row(
    case: Case, plan: Plan, settings: Settings, *, perturbations: int = 0, seed: int = 0
) -> list[dict[str, float]]:
    """The features of a row's region, and then those of its perturbed copies. A copy without values is left out."""
    if plan.error:
        raise ImageError(plan.error)
    image, mask, spacing, placement = load_row(case, plan)
    settings = plan.adapt(settings)
    found = [extract(image, mask, settings, spacing=spacing, placement=placement)]
    for moved in perturbed_masks(mask, spacing, perturbations, seed=seed):
        with suppress(ImageError):
            found.append(extract(image, moved, settings, spacing=spacing, placement=placement))
    return found


def load_row(case: Case, plan: Plan) -> tuple[np.ndarray, np.ndarray, tuple[float, ...], Placement | None]:
    """The grey image, its region and its geometry. Pixels keep their type, which PyRadiomics's values depend on."""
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
    image, spacing = _grey(pixels), tuple(_spacing(case, file)[-plan.dimensions :])
    if plan.dimensions == 2:
        return image, mask, spacing, None
    if file.flipped:  # the wavelets, the mesh and the resampling depend on the order in the file
        image, mask = image[:, ::-1], mask[:, ::-1]
    stored = _itk_geometry(case.image, image.shape)
    if stored is None:
        return image, mask, spacing, None
    # ITK's figures have PyRadiomics's rounding, and also tell the thickness of a single slice.
    if plan.one_slice:
        spacing = (stored.spacing[0], *spacing[1:])
    return image, mask, stored.spacing if np.allclose(stored.spacing, spacing, 1e-4) else spacing, stored.placement


def _itk_geometry(path: Path, shape: tuple[int, ...]) -> _Geometry | None:
    """A 3D file's geometry as PyRadiomics reads it, if ITK finds the same (slice, row, column) shape in it."""
    if not path.name.lower().endswith(_ITK_SUFFIXES):
        return None
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    with readable(path) as name:
        reader.SetFileName(name)
        try:
            reader.ReadImageInformation()
        except RuntimeError:
            return None
    if reader.GetSize() != shape[::-1]:
        return None
    return _Geometry(reader.GetSpacing()[::-1], Placement(reader.GetOrigin(), reader.GetDirection()))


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
