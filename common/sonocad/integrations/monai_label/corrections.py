"""What the annotators have saved, and the table that `sonocad train` takes."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.cohort import Case
from sonocad.cohort.case import DOTS
from sonocad.cohort.inspection import bounding_box
from sonocad.cohort.structures import model_structures
from sonocad.cohort.tables.cells import plain
from sonocad.cohort.tables.table import column_key
from sonocad.errors import ImageError, Refusal
from sonocad.files import atomic, write_json
from sonocad.images import read_header, write_mask, write_volume_mask
from sonocad.integrations.monai_label.exchange import check_upload, read_annotation, read_structures
from sonocad.integrations.monai_label.folder import LabelFolder, scan_digest
from sonocad.integrations.monai_label.regions import with_margin, with_region
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.runs.record import recorded_options

LONGEST_TEXT = 200


class Corrections:
    """Each study's saved `mask`, `box`, `label`, `patient`, `roi` and `frame`. They override those in cases.csv."""

    def __init__(self, folder: LabelFolder, studies: Mapping[str, Case], model: ServedModel) -> None:
        self.folder = folder
        self.studies = studies
        self.model = model
        self.saved = folder.read_corrections()
        problems = folder.changed_scans(studies, volumes=model.takes_volumes)
        if problems:
            raise Refusal(problems)
        # Columns that the model reads under one of our names. They would hold what has since been corrected.
        usual = recorded_options(model.folder)
        self._renamed = set(map(column_key, usual.named.values()))
        self._structures = model_structures(model.task.structures, {}, usual.structures)
        self._earlier = {key: self._with_own_values(case) for key, case in studies.items()}
        self._write()

    def save(self, case: Case, upload: Path | None, params: Mapping[str, Any]) -> None:
        """Save a mask, a diagnosis or both. `case` is the study with the region that was last used on it."""
        case = with_region(case, params, volumes=self.model.takes_volumes)
        typed = {"label": self._diagnosis(params), "patient": _text(params, "patient")}
        entry: dict[str, Any] = {name: text for name, text in typed.items() if text}
        mask = self._read(case, upload, params) if upload else None
        # A viewer must send a mask even with a mere diagnosis. If the model draws nothing, blank is not "no lesion".
        if mask is not None and (mask.any() or self.model.draws):
            entry |= {"mask": self._store(mask, case), "box": None}
            case = self._on_the_lesion(case, mask)
        if params.get("box") and "boxes" in self.model.model.outputs:
            entry["box"] = case.roi
        if not entry:
            raise Refusal(f"There is nothing to save for {case.name}. Send a mask or a `diagnosis`.")
        # An earlier mask keeps the region and the slice that it was drawn in.
        if self.model.takes_region and ("mask" in entry or not self.corrected(case.name).has_mask):
            entry |= {name: getattr(case, name) for name in ("roi", "frame") if getattr(case, name) is not None}
        entry["scan"] = scan_digest(self.studies[case.name], volumes=self.model.takes_volumes)
        self.saved[case.name] = self.saved.get(case.name, {}) | entry
        self._write()

    def remove(self, key: str) -> None:
        self.saved.pop(key, None)
        self._write()

    def corrected(self, key: str) -> Case:
        case, entry = self._earlier[key], dict(self.saved.get(key, {}))
        entry.pop("scan", None)
        mask = entry.pop("mask", None)
        if mask:
            entry |= {"masks": (self.folder.path / mask,), "dotted": False}
        return replace(case, **entry)

    def _read(self, case: Case, upload: Path, params: Mapping[str, Any]) -> np.ndarray:
        check_upload(upload)
        if upload.suffix.lower() in (".jpg", ".jpeg"):
            raise Refusal(f"JPEG blurs the mask of {case.name}. Send it as PNG, NIfTI or NRRD.")
        if self._structures:
            values = {str(one.get("name")).casefold(): one["idx"] for one in _segments(params) if "idx" in one}
            return read_structures(case, upload, self.model.task.structures, values)
        drawn = replace(case, masks=(upload,), dotted=False, mask_value=None)
        return read_annotation(drawn, volumes=self.model.takes_volumes)

    def _diagnosis(self, params: Mapping[str, Any]) -> str | None:
        """Read the `diagnosis`, or else the class that a viewer's segment is named after. It is never the model's."""
        task = self.model.task
        given = _text(params, "diagnosis")
        if given:
            if task.classes and not task.find(given):
                raise Refusal(f"The diagnosis {given!r} is none of the model's classes: {', '.join(task.classes)}.")
            return task.find(given) or given
        # A segment that is named after a structure says nothing about the diagnosis, even if a class has its name.
        names = {str(one.get("name")).casefold() for one in _segments(params)} - {*map(str.casefold, task.structures)}
        named = set(map(task.find, names)) - {None}
        if len(named) > 1:
            raise Refusal("Segments are named after more than one class. Keep that of the diagnosis.")
        return next(iter(named), None)

    def _on_the_lesion(self, case: Case, mask: np.ndarray) -> Case:
        """Give the case a slice that shows the lesion, and a region around it if the model needs one."""
        if mask.ndim == 3 and mask.any() and not mask[case.frame].any():
            case = replace(case, frame=int(mask.sum((1, 2)).argmax()))
        box = bounding_box(np.asarray(mask.any(0)) if mask.ndim == 3 else mask)
        if box and not case.roi and self.model.config.region == "required":
            case = replace(case, roi=with_margin(box, mask.shape[-2:]))
        return case

    def _store(self, mask: np.ndarray, case: Case) -> str:
        """Write a mask under a name made from its content, so a later correction changes no earlier training."""
        digest = hashlib.sha256(case.name.encode() + mask.tobytes()).hexdigest()[:16]
        name = f"masks/{digest}.{'nii.gz' if mask.ndim == 3 else 'png'}"
        if not (self.folder.path / name).is_file():
            whole = self.folder.scratch / name
            whole.parent.mkdir(parents=True, exist_ok=True)
            if mask.ndim == 3:
                write_volume_mask(whole, mask, image=case.image)
            else:
                write_mask(whole, mask, simulated=case.simulated, numbered=bool(self._structures))
            with atomic(self.folder.path / name) as partial:
                whole.replace(partial)
        return name

    def _with_own_values(self, case: Case) -> Case:
        """Store a mask that holds several labels with the values of a correction, since both share one table."""
        if self._structures:
            case = replace(case, mask_value=self._structures)
        if case.mask_value is None or not case.masks or case.fault:
            return case
        try:
            name = self._store(read_annotation(case, volumes=self.model.takes_volumes), case)
        except ImageError as error:
            return replace(case, fault=str(error))
        return replace(case, masks=(self.folder.path / name,), mask_value=None)

    def _write(self) -> None:
        write_json(self.folder.corrections, self.saved)
        cases, task = [], self.model.task
        for case in map(self.corrected, self.studies):
            # A class that the model does not know was dropped when it was trained. A mask drawn here is still wanted.
            known = not (case.label and task.classes) or task.find(case.label or "")
            if case.name in self.saved or (known and not case.fault and (case.label or case.has_mask or case.box)):
                cases.append(case if known else replace(case, label=None))
        by_patient = any(case.patient for case in cases)
        rows = [self._row(case, by_patient=by_patient) for case in cases]
        columns = dict.fromkeys(["image", "mask", "label", *(name for row in rows for name in row)])
        self.folder.write_table([list(columns), *([row.get(name) for name in columns] for row in rows)])

    def _row(self, case: Case, *, by_patient: bool) -> dict[str, Any]:
        # Training reads DICOM's identifiers itself only where no row names a patient.
        if by_patient and not case.patient:
            with suppress(ImageError):
                case.patient = read_header(case.image).patient_id
        cells = {name: cell for name, cell in case.extra.items() if name not in self._renamed} | {
            "image": self._relative(case.image),
            "mask": DOTS if case.dotted else "|".join(map(self._relative, case.masks)),
            **{name: getattr(case, name) for name in ("label", "patient", "frame", "spacing_mm", "site", "date")},
            **{name: " ".join(map(str, getattr(case, name) or ())) for name in ("roi", "box")},
        }
        return {name: cell for name, cell in cells.items() if cell not in (None, "")}

    def _relative(self, path: Path) -> str:
        try:
            return Path(os.path.relpath(path, self.folder.path)).as_posix()
        except ValueError:  # on another drive
            return path.as_posix()


def _segments(params: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The `name` and the value, `idx`, of each segment that a viewer lists."""
    listed = params.get("label_info")
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []


def _text(params: Mapping[str, Any], name: str) -> str | None:
    given = params.get(name)
    if given is None:
        return None
    if not isinstance(given, str | int) or len(str(given)) > LONGEST_TEXT:
        raise Refusal(f"`{name}` must be text of at most {LONGEST_TEXT} characters.")
    return plain(str(given))
