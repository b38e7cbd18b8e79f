"""Which rows are kept, and under which class, by the user's options and those that a model remembers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from sonocad.cohort.case import HARMLESS_COLUMNS, Cohort, DataOptions
from sonocad.cohort.tables.cells import plain
from sonocad.cohort.tables.table import column_key
from sonocad.errors import Refusal

logger = logging.getLogger(__name__)


def filter_rows(cohort: Cohort, given: DataOptions, usual: DataOptions) -> None:
    """Keep the rows that `where` asks for. A model's own filter applies only to a table with that column."""
    own = set(map(column_key, given.where))
    remembered = {column: value for column, value in usual.where.items() if column_key(column) not in own}
    for column, wanted in {**remembered, **given.where}.items():
        if not wanted and column_key(column) in map(column_key, usual.where):  # `--where joint=` lifts it
            continue
        values = {id(case): plain(case.cell(column_key(column)) or "") for case in cohort.cases}
        kept = [case for case in cohort.cases if values[id(case)].casefold() == plain(wanted).casefold()]
        # A scan that fits rows of several values has none, and stays to be reported.
        chosen = set(map(id, kept))
        kept = kept and [case for case in cohort.cases if id(case) in chosen or (case.fault and not values[id(case)])]
        if kept and len(kept) < len(cohort.cases):
            shown = wanted if column_key(column) in HARMLESS_COLUMNS else "the chosen one"
            cohort.left_out[f"whose {column} is not {shown}"] = len(cohort.cases) - len(kept)
            cohort.cases = kept
        elif not kept and (column in given.where or any(values.values())):
            known = ", ".join(sorted(set(values.values()) - {""})[:20])
            remedy = f"Its values are: {known}." if known else "Name `site`, or a column of your own that is filled in."
            raise Refusal(f"No row of {cohort.source} has {wanted!r} in a column {column!r}. {remedy}")


def relabel(cohort: Cohort, given: DataOptions, usual: DataOptions) -> None:
    """Give each class one spelling, then drop and merge as asked."""
    if not usual.dash_is_class and not any("+" in (case.label or "") for case in cohort.cases):
        for case in cohort.cases:
            case.label = None if case.label == "-" else case.label
    written = defaultdict(list)
    for label, _ in Counter(case.label for case in cohort.cases if case.label).most_common():
        written[label.casefold()].append(label)
    spelling = {key: own[0] for key, own in written.items()}
    cohort.spellings = {own[0]: sorted(own) for own in written.values() if len(own) > 1}
    drop = _keys(given.drop) | (_keys(usual.drop) - _keys(given.merge))
    merge = _remembered_merges(cohort, given, usual, spelling.keys() - drop) | _merges(given.merge)
    kept = [case for case in cohort.cases if (case.label or "").casefold() not in drop]
    if len(kept) < len(cohort.cases):
        cohort.left_out["in a dropped class"] = len(cohort.cases) - len(kept)
    for case in kept:
        if case.label:
            label = merge.get(case.label.casefold(), case.label)
            case.label = spelling.get(label.casefold(), label)
    cohort.cases = kept
    cohort.problems += [
        f"--{option} {name!r} is not a class. The classes are: {', '.join(sorted(spelling.values())) or 'none'}."
        for option, names in (("drop", given.drop), ("merge", given.merge))
        for name in names
        if plain(name).casefold() not in spelling
    ]
    classes = {case.label.casefold(): case.label for case in kept if case.label}
    cohort.normal = classes.get(plain(given.normal or usual.normal or "").casefold())
    if given.normal and classes and not cohort.normal:
        known = ", ".join(sorted(classes.values()))
        cohort.problems.append(f"--normal {given.normal!r} is not a class. The classes are: {known}.")


def _remembered_merges(cohort: Cohort, given: DataOptions, usual: DataOptions, labels: set[str]) -> dict[str, str]:
    """Those that change a label here. After 1=0 and 2=1, a 1 in another column may be of either scale."""
    merges = _merges(usual.merge)
    targets = _keys(merges.values())
    used = {old: new for old, new in merges.items() if old in labels - _keys(given.merge) and old != new.casefold()}
    if not used:
        return {}
    pairs = ", ".join(f"{old}={new}" for old, new in used.items())
    same_column = column_key(cohort.label_column) == column_key(usual.named.get("label", "label"))
    if not same_column and labels & merges.keys() <= targets:
        old, new = next(iter(used.items()))
        cohort.problems.append(
            f"The model was trained with --merge {pairs}, and these labels may be merged already. If so, add "
            f"--merge {old}={old}. If not, add --merge {old}={new}, or name their column as in training."
        )
    else:
        logger.info("Classes are merged as in training: %s.", pairs)
    return used


def _keys(labels: Iterable[str]) -> set[str]:
    return {plain(label).casefold() for label in labels}


def _merges(merge: Mapping[str, str]) -> dict[str, str]:
    return {plain(old).casefold(): plain(new) for old, new in merge.items()}
