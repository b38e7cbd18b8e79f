"""PyRadiomics's batch table, whose `Label` is the value to take from each row's mask, and no class."""

import re
from collections.abc import Collection, Iterable

from sonocad.cohort.case import Case, Cohort
from sonocad.cohort.tables.cells import plain


def is_batch_table(headers: Collection[str], labels: Iterable[str]) -> bool:
    """Whether a table has PyRadiomics's three headers, and only whole numbers from 1 under `Label`."""
    filled = [plain(label) for label in labels if label]
    are_values = bool(filled) and all(re.fullmatch(r"[1-9][0-9]*", label) for label in filled)
    return are_values and {"Image", "Mask", "Label"} <= set(headers)


def cases_with_own_value(cohort: Cohort) -> list[Case]:
    """The cases whose `Label` chooses from their mask. It is among their other cells only if it is not the class."""
    cases = [case for case in cohort.cases if case.cells.get("Label") and not case.structures]
    return cases if is_batch_table(cohort.headers, (case.cells["Label"] for case in cases)) else []


def take_mask_values(cohort: Cohort) -> None:
    """Make each row's `Label` its mask value. A `filled` or `as-drawn` of --mask-value still applies."""
    for case in cases_with_own_value(cohort):
        mode = re.search(r"(filled|as-drawn)$", str(case.mask_value))
        case.mask_value = plain(case.cells["Label"]) + (f":{mode[0]}" if mode else "")
