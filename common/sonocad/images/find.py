"""The images in a folder tree."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sonocad.errors import ImageError
from sonocad.images import dicom_tags
from sonocad.images.dicom_slices import localizers
from sonocad.images.faults import reading
from sonocad.images.formats import format_of, visible_entries


def find_images(folder: str | Path) -> list[Path]:
    """Every image under `folder`, in natural order.

    A folder whose MR or CT slices are all of one series, localizers apart, stands for them, as one volume.
    What looks like an image but cannot be read is listed too, so that loading it reports the fault.
    """
    folder = Path(folder)
    if folder.is_file():
        raise ImageError(f"{folder} is a file; name the folder that holds the images.")
    return list(_walk(folder, seen=set()))


def _walk(folder: Path, *, seen: set[Path]) -> Iterator[Path]:
    with reading(folder):
        entries = visible_entries(folder)
    seen.add(folder.resolve())  # links may form a loop
    images, slices = set(), {}
    for file in entries:
        if not (file.is_file() or (file.is_symlink() and not file.exists())):
            continue
        with suppress(ImageError), reading(file):
            kind = format_of(file)
            if kind:
                images.add(file)
            if kind == "dicom":
                tags = dicom_tags.read_dataset(file)
                if not dicom_tags.is_image(tags) or tags.get("Modality") == "SEG":
                    images.remove(file)
                elif dicom_tags.is_slice(tags):
                    slices[file] = tags
    series = []
    with suppress(ImageError), reading(folder):
        series = [slices[file].get("SeriesInstanceUID") for file in slices.keys() - localizers(slices)]
    if len(series) > 1 and len(set(series)) == 1:
        images -= slices.keys()
        yield folder
    for entry in entries:
        if entry in images:
            yield entry
        elif entry.is_dir() and entry.resolve() not in seen:
            try:
                yield from _walk(entry, seen=seen)
            except ImageError:
                yield entry
