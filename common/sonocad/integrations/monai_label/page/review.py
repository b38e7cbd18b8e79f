"""What the page shows of the studies. `static/types.js` describes the same shapes."""

import gc
import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image
from skimage.segmentation import find_boundaries

from sonocad.cohort import Case
from sonocad.errors import Refusal, SonocadError
from sonocad.images import load_image, read_header
from sonocad.integrations.monai_label.corrections import Corrections
from sonocad.integrations.monai_label.drafts import Draft, Drafts, stored_draft, stored_scores
from sonocad.integrations.monai_label.exchange import in_volume, mask_shape
from sonocad.integrations.monai_label.models import OUTLINE, RETRAINED, Models
from sonocad.integrations.monai_label.run_lengths import from_runs, to_runs
from sonocad.integrations.monai_label.studies import Predicted

THUMBNAIL = 320, 240
_COLOURS = np.frombuffer(bytes.fromhex("ffc247 5cc2ff 3ddba4 f08fc6 ff8a50 f0e442 9d9bff e8e8e8"), np.uint8)
"""As in `static/view.js`."""
_NO_DRAFT = Draft()


class Review:
    def __init__(self, corrections: Corrections, models: Models, *, title: str) -> None:
        self.corrections = corrections
        self.models = models
        self._title = title
        studies = corrections.studies
        self._stored = {key: stored_scores(case.row) for key, case in studies.items() if isinstance(case, Predicted)}

    def listing(self, *, rank: bool) -> dict[str, Any]:
        """Describe the session and all studies. With `rank`, the studies are scored in the background."""
        corrections, models, vocabulary = self.corrections, self.models, self.corrections.vocabulary
        models.notice_retraining()
        if rank and self._drafts:
            self._drafts.score_all([case for case in corrections.earlier.values() if self._wants_draft(case)])
        files: dict[Any, int] = {}
        rows = []
        for number, (key, case) in enumerate(corrections.earlier.items(), 1):
            entry, draft = corrections.entry(key), self._known_draft(key)
            file = key if case.frame is None or corrections.volumes else case.image
            rows.append(
                {
                    "id": key,
                    # A file's name or folder may give its diagnosis away.
                    "name": f"Scan {number}" if models.unaided else key,
                    "file": files.setdefault(file, len(files)),
                    "state": self._state(case),
                    "revision": corrections.revision(key),
                    "label": entry.get("label", case.label),
                    "predicted": draft.predicted,
                    "uncertainty": draft.uncertainty,
                    "quality": draft.quality,
                    "mask_origin": entry.get("mask_origin"),
                    "drafted_by": entry.get("drafted_by"),
                    "note": entry.get("reader_note", ""),
                }
            )
        session = {
            "folder": corrections.folder.identity,
            "title": self._title,
            "table": str(corrections.folder.table),
            "reader": corrections.reader,
            "unaided": models.unaided,
            "classes": vocabulary.classes,
            "structures": list(vocabulary.segments),
            "can_add_classes": vocabulary.can_add_classes,
            "can_add_structures": vocabulary.can_add_structures,
            "can_outline": OUTLINE in models.names,
            "models": {name: drafts.model.folder.name for name, drafts in models.drafts.items()},
            "drafter": models.drafter,
            "learnt": models.describe_retraining(),
        }
        return {"session": session, "studies": rows}

    def study(self, key: str) -> dict[str, Any]:
        case = self.corrections.earlier[key]
        if case.fault:
            raise Refusal(case.fault)
        self.models.give_way()
        # Read first. If a save comes between, the page then meets a conflict and overwrites nothing.
        revision = self.corrections.revision(key)
        header, shape = read_header(case.image), mask_shape(case, volumes=self.corrections.volumes)
        spacing = header.spacing_with(case.spacing_mm)
        draft = self._draft(case) if self._wants_draft(case) else self._known_draft(key)
        annotation = self._annotation(case, shape, draft)
        warnings = list(draft.warnings)
        if annotation["label"] and not self.corrections.vocabulary.find_class(annotation["label"]):
            warnings.append(f"The class {annotation['label']!r} is not one of the model's, so it will not be used.")
        return {
            "id": key,
            "revision": revision,
            "state": self._state(case),
            "width": shape[-1],
            "height": shape[-2],
            "depth": math.prod(shape[:-2]),
            "slice": (self.corrections.corrected(key).frame or 0) if len(shape) == 3 else 0,
            "aspect": spacing[-2] / spacing[-1] if spacing else header.aspect,
            "spacing": spacing and spacing[-2:],
            "annotation": annotation,
            "probabilities": {
                self.corrections.vocabulary.find_class(name) or name: p for name, p in draft.probabilities.items()
            },
            "quality": draft.quality if draft.by == annotation["drafted_by"] else None,
            "saved_by": self.corrections.entry(key).get("saved_by"),
            "warnings": warnings,
        }

    def picture(self, key: str, index: int | None) -> bytes:
        """Give the scan as the models see it, as PNG. `index` chooses a slice of a whole volume."""
        case = self.corrections.corrected(key)
        stream = io.BytesIO()
        _picture(case, case.frame if index is None else index).save(stream, "PNG", compress_level=1)
        return stream.getvalue()

    def thumbnail(self, key: str) -> bytes:
        """Give a small JPEG with the outline, or with the draft if that has been made."""
        self.models.give_way(seconds=1)
        case = self.corrections.corrected(key)
        picture, aspect = _picture(case, case.frame), read_header(case.image).aspect
        scale = min(THUMBNAIL[0] / picture.width, THUMBNAIL[1] / picture.height / aspect)
        size = max(1, round(picture.width * scale)), max(1, round(picture.height * aspect * scale))
        pixels = np.array(picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2).convert("RGB"))
        with suppress(SonocadError):  # Opening the study says what is wrong with its mask.
            shape, earlier = mask_shape(case, volumes=self.corrections.volumes), self.corrections.earlier[key]
            draft = self._draft(earlier) if self._uses_stored(key) else self._known_draft(key)
            mask = from_runs(self._annotation(earlier, shape, draft)["runs"], shape)
            plane = mask[case.frame or 0] if mask.ndim == 3 else mask
            small = np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.NEAREST))
            edge, colours = find_boundaries(small, connectivity=2, mode="inner"), _COLOURS.reshape(-1, 3)
            pixels[edge] = colours[(small[edge] - 1) % len(colours)]
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG", quality=85, subsampling=0)
        return stream.getvalue()

    def prepare_outline(self) -> None:
        """Load the model that outlines boxes and run it once, so that the reader's first box is quick."""
        case = next((case for case in self.corrections.earlier.values() if not case.fault), None)
        if case and OUTLINE in self.models.names:
            with suppress(SonocadError):  # The first box reports it.
                rows, columns = read_header(case.image).shape
                box = Case(name="", image=case.image, where="", frame=case.frame, roi=(0, 0, columns, rows))
                self.models[OUTLINE].predict(box)
        gc.freeze()  # or a collection would go through all of PyTorch's objects while the reader waits

    @property
    def _drafts(self) -> Drafts | None:
        return self.models.drafts[self.models.drafter] if self.models.drafter else None

    def _uses_stored(self, key: str) -> bool:
        """Whether the draft is that in predictions.csv. It is, until a better model has been learnt."""
        return key in self._stored and self.models.drafter != RETRAINED

    def _wants_draft(self, case: Case) -> bool:
        model = self._drafts and self._drafts.model
        lacks_region = model and model.config.region == "required" and not case.roi
        return not (
            case.fault or case.name in self.corrections.saved or (lacks_region and case.name not in self._stored)
        )

    def _known_draft(self, key: str) -> Draft:
        if self._uses_stored(key):
            return self._stored[key]
        return self._drafts.made.get(key, _NO_DRAFT) if self._drafts else _NO_DRAFT

    def _draft(self, case: Case) -> Draft:
        if isinstance(case, Predicted) and self._uses_stored(case.name):
            return stored_draft(case.row, self.corrections.vocabulary.structures, volumes=self.corrections.volumes)
        if self._drafts:
            return self._drafts.get(self.corrections.studies[case.name])
        if case.roi and not case.has_mask and OUTLINE in self.models.names:
            try:
                return Drafts(self.models[OUTLINE]).get(case)
            except Refusal as refusal:
                return Draft(warnings=refusal.problems)
        return _NO_DRAFT

    def _state(self, case: Case) -> str:
        if case.fault:
            return "unreadable"
        if case.name in self.corrections.saved:
            return "accepted"
        if case.name in self.corrections.unfinished:
            return "skipped" if self.corrections.entry(case.name).get("skipped") else "editing"
        return "given" if case.has_mask else "new"

    def _annotation(self, case: Case, shape: tuple[int, ...], draft: Draft) -> dict[str, Any]:
        """Give the reader's own work, else the table's, else the draft. The mask and the class are chosen apart."""
        entry = self.corrections.entry(case.name)
        annotation = {name: entry.get(name) for name in ("runs", "mask_origin", "drafted_by", "label", "label_origin")}
        annotation["note"] = entry.get("reader_note", "")
        if "runs" in entry:
            return annotation
        mask, label = self.corrections.read_mask(case.name), entry.get("label", case.label)
        if mask is not None:
            mask = in_volume(mask, shape, self.corrections.corrected(case.name).frame)
            annotation |= {"runs": to_runs(mask), "mask_origin": annotation["mask_origin"] or "given"}
        elif not entry and draft.runs and sum(draft.runs[1::2]) == math.prod(shape):
            annotation |= {"runs": draft.runs, "mask_origin": "accepted", "drafted_by": draft.by}
        else:
            annotation["runs"] = [0, math.prod(shape)]
        find_class = self.corrections.vocabulary.find_class
        if label:
            annotation |= {"label": find_class(label) or label, "label_origin": annotation["label_origin"] or "given"}
        elif not entry and draft.predicted and find_class(draft.predicted):
            annotation |= {"label": find_class(draft.predicted), "label_origin": "accepted"}
        return annotation


def _picture(case: Case, frame: int | None) -> Image.Image:
    pixels = load_image(case.image, frame).display()
    return Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))
