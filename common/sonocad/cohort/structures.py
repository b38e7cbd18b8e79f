"""The structures that `--structure` names: each one's name, mapped to its label in the user's masks."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sonocad.cohort.case import Case, DataOptions
from sonocad.errors import Refusal
from sonocad.images.masks.choice import Choice

MOST_STRUCTURES = 12


def check_structures(options: DataOptions) -> None:
    """Refuse structures that cannot be told apart."""
    structures, problems = options.structures, []
    if structures and options.mask_value is not None:
        problems.append("--mask-value takes one label from the masks, and --structure takes several. Give one of them.")
    if len(structures) > MOST_STRUCTURES:
        problems.append(f"--structure is given {len(structures)} times. The limit is {MOST_STRUCTURES}.")
    labels = [Choice.parse(value).label for value in structures.values()]
    if None in labels or not all(structures):
        problems.append("Each --structure needs a name and a label, as in --structure nerve=1, or a segment's name.")
    for kind, items in ("name", structures), ("label", labels):
        repeated = [item for item, count in Counter(str(item).casefold() for item in items).items() if count > 1]
        problems += [f"Two structures have the {kind} {item}. Give each --structure its own." for item in repeated]
    if problems:
        raise Refusal(problems)


def model_structures(names: Sequence[str], given: Mapping[str, str], usual: Mapping[str, str]) -> dict[str, str]:
    """The labels of a trained model's structures, in its order: those that are `given`, else those of its training."""
    if given and not names:
        raise Refusal(
            "This model was not trained with --structure. To take one label from the masks, use --mask-value."
        )
    labels = {name.casefold(): value for name, value in given.items()}
    unknown = [name for name in given if name.casefold() not in map(str.casefold, names)]
    if unknown:
        raise Refusal(f"The model has no structure {unknown[0]!r}, only {', '.join(names)}. Correct --structure.")
    return {name: labels.get(name.casefold(), usual.get(name, name)) for name in names}


def numbered(names: Sequence[str]) -> dict[str, str]:
    """The structures' labels in the masks that sonocad itself writes."""
    return {name: str(number) for number, name in enumerate(names, 1)}


def undrawn_structures(cases: Sequence[Case]) -> list[str]:
    """A problem for each structure that none of the masks holds."""
    drawn = {name for case in cases for name in case.drawn_structures}
    return [
        f"No mask has the label {value}, so nothing shows the structure {name!r}. Correct --structure."
        for name, value in cases[0].structures.items()
        if name not in drawn
    ]
