"""Writing the DICOM objects of one input."""

from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

from sonocad.errors import ImageError
from sonocad.images.faults import reading as reading_file
from sonocad.images.formats import format_of
from sonocad.images.load import decode
from sonocad.inference import Reading
from sonocad.integrations.dicom.maker import Maker


def missing_extra() -> list[str]:
    """Give a problem if highdicom is not installed."""
    remedy = 'In sonocad\'s checkout, run: pip install ".[dicom]"'
    return [] if find_spec("highdicom") else [f"DICOM output needs highdicom, which is not installed. {remedy}"]


def export_dicom(folder: Path, reading: Reading, *, maker: Maker, guided: bool) -> bool:
    """Write the objects of a DICOM input beside the masks in `folder`, and note them on its predictions.

    An input that cannot be referred to keeps its predictions, with an error. Returns whether it is DICOM.
    """
    path = reading.first.image
    try:
        # highdicom's warnings quote the patient's name.
        with reading_file(path):
            if not (path.is_dir() or format_of(path) == "dicom"):
                return False
            objects = _encode(folder, reading, maker, guided)
    except ImageError as error:
        for _, prediction in reading.predicted:
            prediction.error = " ".join(filter(None, (prediction.error, str(error))))
        return True
    (folder / "dicom_export").mkdir(exist_ok=True)
    names = {kind: f"dicom_export/{reading.first.code}-{kind}.dcm" for kind in objects}
    for kind, content in objects.items():
        (folder / names[kind]).write_bytes(content)
    for _, prediction in reading.predicted:
        prediction.seg_file, prediction.sr_file = names.get("seg"), names["sr"]
    return True


def _encode(folder: Path, reading: Reading, maker: Maker, guided: bool) -> dict[str, bytes]:
    # These import highdicom, which is optional.
    from sonocad.integrations.dicom.segmentation import segmentation
    from sonocad.integrations.dicom.source import read_source
    from sonocad.integrations.dicom.structured_report import structured_report

    source, objects = read_source(reading.first.image), {}
    rows = sorted(reading.predicted, key=lambda row: row[0].frame or 0)
    frames = source.frames if reading.summary.slices else [source.frames[case.frame or 0] for case, _ in rows]
    files = [folder / prediction.mask_file for _, prediction in rows if prediction.mask_file]
    if files:
        planes = (plane[..., 0] for file in files for plane in decode(file).pixels)
        masks = (mask for plane in planes for _, mask in reading.summary.targets(plane))
        names = list(reading.summary.structures)
        objects["seg"] = segmentation(source, frames, masks, maker=maker, guided=guided, structures=names)
    objects["sr"] = structured_report(source, frames, reading, objects.get("seg"), maker=maker)
    streams = {kind: BytesIO() for kind in objects}
    for kind, dataset in objects.items():
        dataset.save_as(streams[kind])
    return {kind: stream.getvalue() for kind, stream in streams.items()}
