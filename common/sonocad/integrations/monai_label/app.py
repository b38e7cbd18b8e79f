"""The app that MONAI Label's server loads."""

import logging
import os
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp

from sonocad import __version__
from sonocad.cohort import Case
from sonocad.errors import Refusal
from sonocad.exits import exit_status
from sonocad.files import file_digest, read_json
from sonocad.images import read_header
from sonocad.inference import Prediction
from sonocad.integrations.monai_label.datastore import Datastore
from sonocad.integrations.monai_label.exchange import check_upload, result_format, write_result
from sonocad.integrations.monai_label.folder import LabelFolder
from sonocad.integrations.monai_label.guard import guard_server
from sonocad.integrations.monai_label.regions import with_region
from sonocad.integrations.monai_label.retrain import SUMMARY, retrain
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.uncertainty import Ranking

logger = logging.getLogger(__name__)

START, RETRAINED, WITH_REGION = "start", "retrained", "-region"
MOST_SECONDS_TO_RANK = 15
_FAILED_TO_START = 3
"""uvicorn restarts a worker that ends with any other status."""
_STRATEGIES = {"uncertain": "The study that the model last used is least sure of", "first": "The next study in order"}


class SonocadApp(MONAILabelApp):
    """Answers the endpoints, one request at a time. To train, MONAI Label makes a second app in another process."""

    def __init__(self, app_dir: str, studies: str, conf: Mapping[str, str]) -> None:
        self.folder = LabelFolder(Path(app_dir))
        logging.getLogger().setLevel(logging.WARNING)  # or a training task would report each glyph of each plot
        logging.getLogger("sonocad").setLevel(logging.INFO)
        logging.getLogger("ignite").setLevel(logging.CRITICAL)
        if "monailabel.app" in sys.modules:
            _or_exit(lambda: self._serve(Path(studies), conf))

    def _serve(self, studies: Path, conf: Mapping[str, str]) -> None:
        self._url = guard_server(conf.get("share"))
        start = Path(self.folder.app["model"])
        problems = self.folder.problems(model=start, studies=studies) if studies.is_dir() else []
        if problems:
            raise Refusal(problems)
        self._lock = self.folder.claim()
        self._models = {START: ServedModel(start)}
        self._last_used = START
        self._rankings: dict[str, Ranking] = {}
        self._handed_out: dict[str, float] = {}
        super().__init__(str(self.folder.path), str(studies), dict(conf), name="sonocad", version=__version__)

    def init_datastore(self) -> Datastore:
        return Datastore(self.folder, Path(self.studies), self._models[START])

    def _load_sessions(self, load: bool = False) -> None:
        """Load no sessions, since their endpoints are closed."""

    def on_init_complete(self) -> None:
        logger.info("Whatever MONAI Label has printed above, requests from other web origins are refused.")
        total, table = len(self._datastore.studies), self.folder.table
        logger.info("Serving %d studies at %s. Labels go to %s. Stop with Ctrl-C.", total, self._url, table)

    def info(self) -> dict[str, Any]:
        self._notice_retraining()
        summary = self._models[RETRAINED].folder / SUMMARY if RETRAINED in self._models else None
        return {
            "name": self.name,
            "description": "Research software, not a medical device.",
            "version": self.version,
            "labels": list(self._models[START].segments),
            "models": {
                name + suffix: _model_info(model, kind)
                for name, model in self._models.items()
                for suffix, kind in _kinds(model).items()
            },
            "trainers": {START: {"description": f"Train a new run, offered as `{RETRAINED}`", "config": {}}},
            "strategies": {name: {"description": text} for name, text in _STRATEGIES.items()},
            "scoring": {},
            "train_stats": {START: read_json(summary) if summary and summary.is_file() else {}},
            "datastore": self._datastore.status(),
        }

    def _notice_retraining(self) -> None:
        run, _ = self.folder.rounds()
        if run and run not in (model.folder for model in self._models.values()):
            try:
                self._models[RETRAINED] = ServedModel(run)
            except Refusal as refusal:  # The starting model can still serve.
                logger.warning("%s", refusal)
            if RETRAINED in self._rankings:
                self._rankings.pop(RETRAINED).cancelled = True

    def infer(self, request: Mapping[str, Any], datastore: Any = None) -> dict[str, Any]:
        store: Datastore = self._datastore
        upload, outline = store.upload(request["image"]), store.upload(request.get("label"))
        with store.answering(upload, outline):
            name = str(request["model"]).removesuffix(WITH_REGION)
            if name not in self._models:
                raise HTTPException(404, f"There is no such model. Ask for {' or '.join(self._models)}.")
            model = self._models[name]
            case = _uploaded_case(upload) if upload else store.study(request["image"])
            if outline:
                check_upload(outline)
                case = replace(case, masks=(outline,), dotted=False, mask_value=None)
            if model.takes_region:
                case = with_region(case, request, volumes=model.takes_volumes)
            prediction, mask = model.predict(case)
            asked = request.get("result_extension")
            if mask is None and asked and model.draws:
                mask = _filled_box(case, prediction)
            file = None
            if mask is not None:
                file = store.uploads / f"{uuid.uuid4().hex}{result_format(asked, case, mask)}"
                write_result(file, mask, case, numbered=bool(model.task.structures))
        self._last_used = name
        if not upload and model.takes_region:
            store.last_regions[case.name] = case
        return {
            "file": file and str(file),
            "params": model.describe(case, prediction) | {"label_names": model.segments},
        }

    def next_sample(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Choose the next study. Those that nobody was given come first, and among them those with no annotation."""
        store: Datastore = self._datastore
        strategy = str(request["strategy"])
        if strategy not in _STRATEGIES:
            raise HTTPException(404, f"There is no such strategy. Ask for {' or '.join(_STRATEGIES)}.")
        model = self._models[self._last_used]
        waiting = [case for key, case in store.studies.items() if key not in store.corrections.saved and not case.fault]
        waiting.sort(key=lambda case: _annotated(case, model))
        scores = self._scores(waiting) if strategy == "uncertain" else {}

        def urgency(case: Case) -> tuple[float, bool, float]:
            score = scores.get(case.name)
            return self._handed_out.get(case.name, 0), _annotated(case, model), 1 if score is None else -score

        for case in sorted(waiting, key=urgency):
            self._handed_out[case.name] = time.time()
            with suppress(HTTPException):  # its pixels are damaged
                view = store.get_image_uri(case.name)
                return {
                    "id": case.name,
                    "path": view,
                    # 3D Slicer checks its download, or the copy in its cache, against this.
                    "checksum": f"SHA256:{file_digest(Path(view))}",
                    "uncertainty": scores.get(case.name),
                    "ranked": sum(other.name in scores for other in waiting),
                    "waiting": len(waiting),
                }
        return {}

    def _scores(self, waiting: list[Case]) -> dict[str, float | None]:
        """Give the uncertainties known so far, of the model last used. Only the first request waits for them."""
        name = self._last_used
        if name not in self._rankings:
            self._rankings[name] = Ranking(self._models[name], waiting)
            self._rankings[name].wait(MOST_SECONDS_TO_RANK)
        return dict(self._rankings[name].scores)

    def train(self, request: Mapping[str, Any]) -> dict[str, Any]:
        summary: dict[str, Any] = {}
        _or_exit(lambda: summary.update(retrain(self.folder)))
        return summary


def _or_exit(job: Callable[[], Any]) -> None:
    """End the process with a refusal's few lines. Inside uvicorn, even SystemExit would bring a traceback."""
    if exit_status(lambda: job() or 0):
        sys.stdout.flush()
        os._exit(_FAILED_TO_START)


def _kinds(model: ServedModel) -> dict[str, str]:
    """Give the model's types, by the suffix of its name. Viewers offer points and a box only for "deepgrow"."""
    if not model.draws:
        return {"": "classification"}
    return {"": "segmentation"} | ({WITH_REGION: "deepgrow"} if model.takes_region else {})


def _model_info(model: ServedModel, kind: str) -> dict[str, Any]:
    return {
        "type": kind,
        "labels": model.segments if model.draws else {},
        "classes": model.classes,
        "dimension": 3 if model.takes_volumes else 2,
        "description": model.folder.name,
        "config": {},
    }


def _uploaded_case(path: Path) -> Case:
    """Make a case of an upload. Of a cine, it takes the middle frame."""
    check_upload(path)
    header = read_header(path)
    frame = header.frames // 2 if header.frames > 1 else None
    return Case(name="the uploaded file", image=path, where=str(path), frame=frame, simulated=header.simulated)


def _annotated(case: Case, model: ServedModel) -> bool:
    return bool(case.has_mask or case.box) if model.draws else bool(case.label)


def _filled_box(case: Case, prediction: Prediction) -> np.ndarray:
    """Draw a detection as a mask, which a viewer can correct. Training takes the box back from it."""
    mask = np.zeros(read_header(case.image).shape, bool)
    x0, y0, x1, y1 = prediction.box or (0, 0, 0, 0)
    mask[y0:y1, x0:x1] = True
    return mask
