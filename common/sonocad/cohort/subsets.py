"""Smaller training sets for the same test fold."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sonocad.cohort.case import Case
from sonocad.cohort.folds import Split

LEAST_GROUPS = 2
"""Of each kind of patient, so that every class is still learnt, also in inner folds."""


def smaller_split(split: Split, share: float, *, seed: int = 0) -> Split:
    """Keep a share of the patients in the training part and in the validation part, and all of the test part.

    Patients stay whole, and each kind of them keeps its proportion. A smaller share is a subset of a larger one.
    """
    return replace(split, train=_subset(split.train, share, seed), validation=_subset(split.validation, share, seed))


def _subset(cases: Sequence[Case], share: float, seed: int) -> list[Case]:
    groups: dict[int, list[Case]] = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    kinds: dict[tuple[frozenset[str | None], bool], list[int]] = defaultdict(list)
    for group in np.random.default_rng(seed).permutation(sorted(groups)).tolist():
        own = groups[group]
        kinds[frozenset(case.label for case in own), any(case.target_box for case in own)].append(group)
    kept = {group for kind in kinds.values() for group in kind[: max(LEAST_GROUPS, math.ceil(share * len(kind)))]}
    return [case for case in cases if case.group in kept]
