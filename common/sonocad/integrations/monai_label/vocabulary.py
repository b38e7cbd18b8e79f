"""The classes and the structures that can be chosen."""

from collections.abc import Iterable

from sonocad.cohort import Task
from sonocad.cohort.structures import MOST_STRUCTURES
from sonocad.cohort.tables.cells import NOT_FILLED_IN, plain
from sonocad.errors import Refusal
from sonocad.files import read_json, write_json
from sonocad.integrations.monai_label.folder import LabelFolder

LESION = "lesion"
LONGEST_NAME = 60
_WITHOUT_MODEL = "To use others, leave MODEL out and name a new folder with -o."


class Vocabulary:
    """Those of the starting model or, where it has none, those that the user has added.

    Names are only ever appended, so a structure keeps its number in the masks, and a class keeps its key.

    Args:
        task: the starting model's.
        labels: those that the studies have already.
    """

    def __init__(self, folder: LabelFolder, task: Task | None, labels: Iterable[str | None] = ()) -> None:
        self._folder = folder
        stored = read_json(folder.vocabulary) if folder.vocabulary.is_file() else {"classes": [], "structures": []}
        self.can_add_classes = not (task and task.classes)
        self.can_add_structures = task is None
        saved = (entry.get("label") for entry in (folder.read_unfinished() | folder.read_corrections()).values())
        used = sorted({label for label in (*labels, *saved) if label})
        self.classes = _joined(stored["classes"], used) if task is None or not task.classes else list(task.classes)
        self.structures: list[str] = list(task.structures) if task else stored["structures"]
        """Empty while a mask has only one target."""
        if self.structures != stored["structures"] and folder.has_masks():
            drawn = ", ".join(stored["structures"] or [LESION])
            raise Refusal(f"The masks in {folder.path} show {drawn}, unlike the model's. Name another folder with -o.")

    @property
    def segments(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.structures or [LESION], 1)}

    def find_class(self, label: str) -> str | None:
        return Task(classes=tuple(self.classes)).find(label)

    def add(self, *, classes: Iterable[str] = (), structures: Iterable[str] = ()) -> None:
        """Add the names that are new, and store all."""
        all_classes = _joined(self.classes, map(_checked, classes))
        if not self.can_add_classes and all_classes != self.classes:
            raise Refusal(f"The model's classes are {', '.join(self.classes)}. {_WITHOUT_MODEL}")
        all_structures = _joined(self.structures, map(_checked, structures))
        if all_structures != self.structures:
            if not self.can_add_structures:
                raise Refusal(f"The model outlines {', '.join(self.segments)}. {_WITHOUT_MODEL}")
            if self._folder.has_masks():  # What has been drawn keeps its name.
                all_structures = _joined(self.segments, all_structures)
        if len(all_structures) > MOST_STRUCTURES:
            raise Refusal(f"The limit is {MOST_STRUCTURES} structures.")
        write_json(self._folder.vocabulary, {"classes": all_classes, "structures": all_structures})
        self.classes, self.structures = all_classes, all_structures


def _joined(first: Iterable[str], second: Iterable[str]) -> list[str]:
    names: dict[str, str] = {}
    for name in *first, *second:
        names.setdefault(name.casefold(), name)
    return list(names.values())


def _checked(name: str) -> str:
    name = plain(name)
    if name.casefold() in NOT_FILLED_IN - {"-"}:
        raise Refusal(f"In a table, {name!r} means that the cell is empty. Choose another name.")
    if len(name) > LONGEST_NAME:
        raise Refusal(f"A name may have {LONGEST_NAME} characters at most.")
    return name
