"""What there is to learn from a cohort: its classes, which of them is the positive one, and its outlines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sonocad.cohort.case import Case
from sonocad.cohort.tables.cells import plain
from sonocad.errors import Refusal

_POSITIVE = {"malignant", "yes", "true", "positive", "cancer", "abnormal"}
_NORMAL = {"normal", "healthy"}
_NEGATIVE = _NORMAL | {"0", "benign", "no", "false", "negative", "control"}


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a model was trained for. It is stored in the model."""

    classes: tuple[str, ...] = ()
    positive: str | None = None
    masks: bool = False
    boxes: bool = False
    simulated: bool = False

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def ordered(self) -> bool:
        """Whether the classes are grades."""
        return len(self.classes) > 2 and _all_whole(self.classes)

    @property
    def normal(self) -> str | None:
        """The class without a lesion, where there are also lesions to tell apart."""
        return None if self.normal_index is None else self.classes[self.normal_index]

    @property
    def normal_index(self) -> int | None:
        return self.lesion_free_index if len(self.classes) > 2 else None

    @property
    def lesion_free_index(self) -> int | None:
        """The class that is named normal or healthy."""
        normal = [name for name in self.classes if name.casefold() in _NORMAL and name != self.positive]
        return self.classes.index(normal[0]) if normal else None

    @property
    def healthy_index(self) -> int | None:
        """The class that would reassure a reader, such as normal or grade 0."""
        healthy = [name for name in self.classes if name.casefold() in _NEGATIVE - {"benign"}]
        return self.classes.index(healthy[0]) if healthy else None

    def find(self, label: str) -> str | None:
        """The class that `label` names, in whatever letter case."""
        return next((name for name in self.classes if name.casefold() == plain(label).casefold()), None)


def define_task(cases: Sequence[Case], *, positive: str | None = None) -> Task:
    """The task that `cases` can teach."""
    labels = {case.label for case in cases if case.label}
    classes = tuple(sorted(labels, key=int) if _all_whole(labels) else sorted(labels, key=str.casefold))
    if len(classes) == 1:
        raise Refusal(f"Every label is {classes[0]!r}. A classifier needs two classes or more: check --label.")
    if positive is None:
        positive = _obvious_positive(classes)
    elif found := Task(classes=classes).find(positive):
        positive = found
    else:
        raise Refusal(f"--positive {positive!r} is not a class. The classes are: {', '.join(classes) or 'none'}.")
    return Task(
        classes=classes,
        positive=positive,
        masks=any(case.mask_box for case in cases),
        boxes=any(case.target_box for case in cases),
        simulated=any(case.simulated for case in cases),
    )


def _all_whole(labels: Sequence[str] | set[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", label) for label in labels)


def _obvious_positive(classes: Sequence[str]) -> str | None:
    named = [name for name in classes if name.casefold() in _POSITIVE]
    if len(named) == 1:
        return named[0]
    if len(classes) != 2:
        return None
    # In grades 1 and 2, or 1 and 3, the "1" is not the disease: it counts only beside a known negative.
    others = [name for name in classes if name.casefold() not in _NEGATIVE]
    if len(others) != 1:
        raise Refusal(
            f"It is not obvious whether {classes[0]!r} or {classes[1]!r} is the positive class. "
            "Name it with --positive."
        )
    return others[0]
