"""The models on offer, and the one whose drafts the page shows."""

import logging
import threading
from typing import Any

from sonocad.bundle.locate import READY, locate_bundle
from sonocad.errors import Refusal
from sonocad.files import read_json
from sonocad.integrations.monai_label.drafts import Drafts
from sonocad.integrations.monai_label.folder import LabelFolder
from sonocad.integrations.monai_label.retrain import SUMMARY
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.report.wording import NAMES

logger = logging.getLogger(__name__)

START, RETRAINED, OUTLINE = "start", "retrained", "outline"
_SECONDS_FOR_A_SCAN = 15
_DECIDING = ("lesion_dice", "average_precision", "auc", "macro_auc", "balanced_accuracy")
"""The first of these figures that the new model has decides which model is the better."""


class Models:
    """`start` if a MODEL was given, `retrained` once there is one, and `outline`. An unaided reader gets none."""

    def __init__(self, folder: LabelFolder, start: ServedModel | None, *, unaided: bool = False) -> None:
        self._folder = folder
        self.unaided = unaided
        self.drafts = {START: Drafts(start)} if start and not unaided else {}
        self.drafter = next(iter(self.drafts), None)
        self.summary: dict[str, Any] = {}
        """Of the last retraining."""
        self._outline: ServedModel | None = None
        self._loading = threading.Lock()

    @property
    def names(self) -> list[str]:
        return [] if self.unaided else [*self.drafts, OUTLINE]

    def __getitem__(self, name: str) -> ServedModel:
        if name != OUTLINE:
            return self.drafts[name].model
        with self._loading:
            self._outline = self._outline or ServedModel(locate_bundle(READY / OUTLINE))
        return self._outline

    def give_way(self, seconds: float = _SECONDS_FOR_A_SCAN) -> None:
        for drafts in list(self.drafts.values()):
            drafts.give_way(seconds)

    def notice_retraining(self) -> None:
        """Load the newest run. Once its figures are known, let it draft if it is the better model."""
        run, _ = self._folder.rounds()
        if self.unaided or not run:
            return
        with self._loading:
            if run not in (drafts.model.folder for drafts in self.drafts.values()):
                try:
                    newest = Drafts(ServedModel(run))
                except Refusal as refusal:  # The other models can still serve.
                    logger.warning("%s", refusal)
                    return
                if RETRAINED in self.drafts:
                    self.drafts[RETRAINED].cancelled = True
                self.drafts, self.summary = self.drafts | {RETRAINED: newest}, {}
                self.drafter = self.drafter or RETRAINED
            if not self.summary and (run / SUMMARY).is_file() and RETRAINED in self.drafts:
                self.summary = read_json(run / SUMMARY)
                _, new, old = self._deciding_figure()
                better = new is not None and old is not None and new > old
                self.drafter = RETRAINED if better or START not in self.drafts else START

    def describe_retraining(self) -> str | None:
        if not self.summary:
            return None
        name, new, old = self._deciding_figure()
        text = f"{self.summary['run']} is ready."
        if new is not None:
            text = f"{self.summary['run']} has {NAMES[name]} {new:.2f} on held-out scans"
            text += "." if old is None else f", and the starting model {old:.2f}."
        if old is None and START in self.drafts:
            text += " The starting model could not be tested on them."
        return " ".join([text, *self.summary.get("notes", ())])

    def _deciding_figure(self) -> tuple[str, float | None, float | None]:
        new, old = self.summary["retrained"], self.summary["start"] or {}
        name = next((name for name in _DECIDING if new.get(name) is not None), _DECIDING[0])
        return name, new.get(name), old.get(name)
