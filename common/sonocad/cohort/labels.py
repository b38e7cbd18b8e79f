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
    normal: str | None = None
    """The class without disease: that of --normal, or else the one that is named normal or healthy."""
    masks: bool = False
    structures: tuple[str, ...] = ()
    """The names of the structures that are outlined apart, or none if a mask is one target."""
    boxes: bool = False
    simulated: bool = False

    def __post_init__(self) -> None:
        if self.normal not in self.classes:
            named = (name for name in self.classes if name.casefold() in _NORMAL and name != self.positive)
            object.__setattr__(self, "normal", next(named, None))

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def normal_index(self) -> int | None:
        """The index of `normal` where scores leave it out, which is where two other classes remain to tell apart."""
        if self.normal is None or len(self.classes) <= 2:
            return None
        return self.classes.index(self.normal)

    @property
    def ordered(self) -> bool:
        """Whether the classes are grades."""
        return len(self.classes) > 2 and _all_whole(self.classes)

    def find(self, label: str) -> str | None:
        """The class that `label` names, in whatever letter case."""
        return next((name for name in self.classes if plain(name).casefold() == plain(label).casefold()), None)


def define_task(cases: Sequence[Case], *, positive: str | None = None, normal: str | None = None) -> Task:
    """The task that `cases` can teach. `normal` is spelt as in their labels, as `Cohort.normal` is."""
    labels = {case.label for case in cases if case.label}
    classes = tuple(sorted(labels, key=int) if _all_whole(labels) else sorted(labels, key=str.casefold))
    if len(classes) == 1:
        raise Refusal(f"Every label is {classes[0]!r}. A classifier needs two classes or more: check --label.")
    chosen = _obvious_positive(classes, normal) if positive is None else Task(classes=classes).find(positive)
    if positive is not None and chosen is None:
        raise Refusal(f"--positive {positive!r} is not a class. The classes are: {', '.join(classes) or 'none'}.")
    if normal is not None and normal == chosen:
        raise Refusal(f"{normal!r} is both the positive and the normal class. Correct --positive or --normal.")
    masks = any(case.mask_box for case in cases)
    return Task(
        classes=classes,
        positive=chosen,
        normal=normal,
        masks=masks,
        structures=tuple(cases[0].structures) if masks else (),
        boxes=any(case.target_box for case in cases),
        simulated=any(case.simulated for case in cases),
    )


def spell_as_model(cases: Sequence[Case], task: Task) -> list[str]:
    """Spell the labels as a model's `task` does. Returns a problem for each label that is none of its classes."""
    unknown: dict[str, str] = {}
    for case in cases:
        known = case.label and task.find(case.label)
        if known:
            case.label = known
        elif case.label:
            unknown.setdefault(case.label, case.where)
    return [
        f"{where}: the model has no class {label!r}, only {', '.join(task.classes)}. Use --merge or --drop."
        for label, where in unknown.items()
    ]


def _all_whole(labels: Sequence[str] | set[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", label) for label in labels)


def _obvious_positive(classes: Sequence[str], normal: str | None) -> str | None:
    if normal in classes and len(classes) == 2:
        return next(name for name in classes if name != normal)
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
