"""Reading and writing masks."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from sonocad.images.cache import cached_by_file
from sonocad.images.faults import Unusable, reading
from sonocad.images.grid import align
from sonocad.images.labels import foreground
from sonocad.images.load import decode, decode_once, frame_index
from sonocad.images.raster import SIMULATED_KEY, SIMULATED_TEXT


def load_mask(
    paths: Sequence[str | Path],
    shape: tuple[int, int],
    frame: int | None = None,
    *,
    value: int | None = None,
    image: str | Path | None = None,
) -> np.ndarray:
    """The union of the mask files, as bool (row, column).

    Args:
        shape: The image's rows and columns. A mask of another size is an error.
        frame: The slice of a 3D mask, by default the middle one. A 2D mask serves for whichever is named.
        value: The label to take: a grey level, a palette index, or a colour as 0xRRGGBB.
        image: The image that the masks belong to. A 3D mask must then have as many slices, and any that
            stores its axes in another order or direction is turned to match.
    """
    if not paths:
        raise ValueError("An image without mask files is not annotated, which is not an empty mask.")
    union = np.zeros(shape, bool)
    for path in map(Path, paths):
        with reading(path):
            mask, affine = _read(path, value)
            if image is not None and (len(mask) > 1 or affine is not None):
                mask = _match(mask, affine, Path(image))
            if mask.shape[1:] != union.shape:
                raise Unusable(
                    f"is {mask.shape[2]} x {mask.shape[1]} pixels but its image is {shape[1]} x {shape[0]}; "
                    "export the mask at the image's size"
                )
            union |= mask[frame_index(frame, len(mask)) if len(mask) > 1 else 0]
    return union


def write_mask(path: str | Path, mask: np.ndarray, *, simulated: bool = False) -> None:
    """Save a (row, column) mask as a PNG of 0 and 255."""
    if mask.ndim != 2:
        raise ValueError(f"A mask must be (row, column), not of shape {mask.shape}.")
    text = PngImagePlugin.PngInfo()
    if simulated:
        text.add_text(SIMULATED_KEY, SIMULATED_TEXT)
    Image.fromarray(np.where(mask, 255, 0).astype(np.uint8)).save(path, format="PNG", pnginfo=text)


def write_volume_mask(path: Path, mask: np.ndarray, *, image: Path) -> None:
    """Save a (slice, row, column) mask as a NIfTI of 0 and 255 that lies where `image` does."""
    import nibabel

    affine = decode_once(image).affine
    volume = nibabel.Nifti1Image(np.where(mask.T, 255, 0).astype(np.uint8), affine)
    # Readers differ in which of the two they trust.
    volume.set_qform(affine, "scanner")
    volume.set_sform(affine, "scanner")
    volume.header.set_xyzt_units("mm")
    nibabel.save(volume, path)


@cached_by_file(entries=4)
def _read(path: Path, value: int | None) -> tuple[np.ndarray, np.ndarray | None]:
    mask = decode(path)
    return foreground(mask, value), mask.affine


def _match(mask: np.ndarray, affine: np.ndarray | None, path: Path) -> np.ndarray:
    with reading(path):
        image = decode_once(path)
    if affine is not None and image.affine is not None:
        # A single slice is often saved with a made-up place, which says nothing about its axes.
        with suppress(Unusable) if len(mask) == 1 else nullcontext():
            mask = align(mask, affine, image.affine)
    if len(mask) not in (1, image.header.frames):
        raise Unusable(f"has {len(mask)} slices but its image has {image.header.frames}; export it on the image's grid")
    return mask
