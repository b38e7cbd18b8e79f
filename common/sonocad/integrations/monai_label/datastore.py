"""The studies and their corrections, under the names that MONAI Label's endpoints call."""

import hashlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from sonocad.cohort import Case
from sonocad.errors import Refusal, SonocadError
from sonocad.integrations.monai_label.corrections import Conflict, Corrections
from sonocad.integrations.monai_label.exchange import write_view
from sonocad.integrations.monai_label.folder import LabelFolder
from sonocad.integrations.monai_label.page.edits import save_edit
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import list_studies, without_annotations

TAG = "final"
_MOST_VIEWS = 32


class Datastore:
    """Serves studies and saves labels. A client names a study by its key, which is never taken for a path."""

    def __init__(self, folder: LabelFolder, studies: Path, model: ServedModel | None) -> None:
        self.uploads, self._views = folder.scratch / "uploads", folder.scratch / "views"
        shutil.rmtree(folder.scratch, ignore_errors=True)
        for scratch in self.uploads, self._views:
            scratch.mkdir(mode=0o700, parents=True)
        # MONAI Label puts uploads in the temporary folder. With one of our own, they can be told from other files.
        tempfile.tempdir = str(self.uploads)
        self._session = uuid.uuid4().hex
        app = folder.app
        self.studies = list_studies(studies, model.config if model else None, app["table"], app["folder_classes"])
        if app["unaided"]:
            self.studies = without_annotations(self.studies)
        self.corrections = Corrections(folder, self.studies, model, reader=app["reader"])
        self.last_regions: dict[str, Case] = {}
        """Studies as they were last predicted, so that a correction keeps the region that it started from."""

    def study(self, key: Any) -> Case:
        if not isinstance(key, str) or key not in self.studies:
            raise HTTPException(404, f"There is no study {str(key)[:200]!r}. /datastore/?output=all lists them.")
        return self.studies[key]

    def upload(self, name: Any) -> Path | None:
        """Give the uploaded file of that name, or None if `name` is not an upload."""
        path = Path(str(name))
        return path if path.parent == self.uploads and path in self.uploads.iterdir() and path.is_file() else None

    @contextmanager
    def answering(self, *uploads: Path | None) -> Iterator[None]:
        """Turn a fault in the input into a response. MONAI Label removes uploads only after a success."""
        try:
            yield
        except Conflict as conflict:
            raise HTTPException(409, {"message": str(conflict), "revision": conflict.revision}) from None
        except OSError as error:
            raise HTTPException(507, f"The server cannot write to the labels folder ({error.strerror}).") from None
        except SonocadError as error:
            message = str(error)
            for upload in filter(None, uploads):
                message = message.replace(str(upload), "The uploaded file")
            raise HTTPException(422, message) from None
        finally:
            for upload in filter(None, uploads):
                upload.unlink(missing_ok=True)

    def status(self) -> dict[str, Any]:
        done = len(self.corrections.saved.keys() & self.studies.keys())
        return {"total": len(self.studies), "completed": done, "label_tags": {TAG: done}}

    def json(self) -> dict[str, Any]:
        saved = self.corrections.saved
        objects = {
            key: {
                "image": {"ext": ".nrrd", "info": self.get_image_info(key)},
                "labels": {TAG: {"info": self.get_label_info(key, TAG)}} if key in saved else {},
            }
            for key in self.studies
        }
        return {"name": "sonocad", "objects": objects}

    def datalist(self) -> list[dict[str, str]]:
        return [{"image": key, "label": key} for key in self.studies if key in self.corrections.saved]

    def get_image_info(self, key: str) -> dict[str, Any]:
        return {"name": self._view_name(key), "error": self.study(key).fault}

    def update_image_info(self, key: str, info: Mapping[str, Any]) -> None:
        """MONAI Label notes here who was given a study. The app keeps its own list."""

    def get_image_uri(self, key: str) -> str:
        case = self.study(key)
        for old in sorted(self._views.iterdir(), key=lambda file: -file.stat().st_mtime_ns)[_MOST_VIEWS:]:
            old.unlink()
        path = self._views / self._view_name(key)
        with self.answering():
            if case.fault:
                raise Refusal(case.fault)
            if not path.is_file():
                write_view(path, case, volumes=self.corrections.volumes)
        return str(path)

    def get_label_uri(self, key: str, tag: str) -> str:
        entry = self._saved(key, tag)
        return str(self.corrections.folder.path / entry["mask"]) if "mask" in entry else ""

    def get_label_info(self, key: str, tag: str) -> dict[str, Any]:
        self._saved(key, tag)
        case = self.corrections.corrected(key)
        return {"diagnosis": case.label, "roi": case.roi, "frame": case.frame}

    def save_label(self, key: str, file: str | None, tag: str, params: Any) -> str:
        upload = self.upload(file)
        with self.answering(upload):
            case = self.last_regions.get(key) or self._as_saved(key)
            if tag != TAG:
                raise Refusal(f"Only labels tagged {TAG!r} are kept. Leave the tag out.")
            if upload and upload.suffix == ".json":  # the endpoint wants a file, even for a mere diagnosis
                params, upload = _parse(upload), None
            if not isinstance(params, dict):
                raise Refusal('The parameters must be a JSON object, such as {"diagnosis": "benign"}.')
            if "annotation" in params:
                save_edit(self.corrections, key, params)
            else:
                self.corrections.save(case, upload, params)
        self.last_regions.pop(key, None)
        return key

    def update_label_info(self, key: str, tag: str, info: Mapping[str, Any]) -> None:
        self.save_label(key, None, tag, info)

    def remove_label(self, key: str, tag: str) -> None:
        self._saved(key, tag)
        self.corrections.remove(key)

    def _view_name(self, key: str) -> str:
        """Give a file name that no other study has, in this or any other start of a server.

        3D Slicer keeps each download under this name, and opens that file again if a later study has the same name.
        """
        readable = "".join(sign if sign.isalnum() else "_" for sign in key)
        return f"{readable[-50:]}-{hashlib.sha256((self._session + key).encode()).hexdigest()[:12]}.nrrd"

    def _as_saved(self, key: str) -> Case:
        study, saved = self.study(key), self.corrections.corrected(key)
        return replace(study, roi=saved.roi, frame=saved.frame)

    def _saved(self, key: str, tag: str) -> dict[str, Any]:
        if tag != TAG or self.study(key).name not in self.corrections.saved:
            raise HTTPException(404, f"{key} has no label tagged {tag[:20]!r}.")
        return self.corrections.saved[key]


def _parse(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError:
        return None
