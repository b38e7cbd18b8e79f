"""The audit as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonocad.audit import findings
from sonocad.audit.duplicates import find_duplicates
from sonocad.audit.findings import Finding
from sonocad.audit.marks import Mark
from sonocad.audit.shortcuts import Shortcut, find_shortcuts
from sonocad.audit.signatures import Signature
from sonocad.audit.survey import Survey, by_digest, survey_cases, survey_image
from sonocad.cohort import Case, Cohort, inspect_cohort
from sonocad.cohort.groups import linked_groups
from sonocad.progress import Progress, silent, subtask
from sonocad.screen.reference import reference_mask


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What was found in a cohort. Indices and `marks` follow its cases as they were when audited."""

    findings: list[Finding]
    duplicates: list[list[int]]
    marks: list[frozenset[Mark]]
    signatures: dict[str, Signature]
    """By `pixel_digest`, so that they serve any part of the cohort. A blank image has none."""
    shortcuts: list[Shortcut]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    def join_groups(self, cases: Sequence[Case]) -> None:
        """Merge the groups of the audited cases, so that no split divides duplicates."""
        if len(cases) != len(self.marks):
            raise ValueError(f"The audit was of {len(self.marks)} cases, not of these {len(cases)}.")
        for case, group in zip(cases, _joined(cases, self.duplicates), strict=True):
            case.group = group


def audit_cohort(cohort: Cohort, *, progress: Progress = silent) -> Audit:
    """Audit a cohort that `inspect_cohort` has seen. It refuses nothing, and leaves the groups as they are."""
    return _audit(cohort, survey_cases(cohort.cases, progress=subtask(progress, 0, 0.9)), subtask(progress, 0.9, 1))


def inspect_and_audit(cohort: Cohort, *, progress: Progress = silent) -> Audit:
    """Do the work of `inspect_cohort` and `audit_cohort`, and decode each image only once."""
    surveys = [Survey()] * len(cohort.cases)

    def survey(index: int, picture: np.ndarray) -> None:
        surveys[index] = survey_image(picture)

    inspect_cohort(cohort, read_mask=reference_mask, progress=subtask(progress, 0, 0.9), on_picture=survey)
    return _audit(cohort, surveys, subtask(progress, 0.9, 1))


def _audit(cohort: Cohort, surveys: list[Survey], progress: Progress) -> Audit:
    cases = cohort.cases
    signatures = [survey.signature for survey in surveys]
    found = find_duplicates(signatures, [case.pixel_digest for case in cases], progress=progress)
    # The frames of one cine are alike by nature, and share a group already.
    duplicates = [group for group in found if not _frames_of_one_file([cases[index] for index in group])]
    groups = _joined(cases, duplicates)
    shortcuts = find_shortcuts(cases, surveys, groups)
    return Audit(
        findings=[
            *findings.of_files(cohort, surveys),
            *findings.of_folds(cases),
            *findings.of_duplicates(cases, duplicates),
            *findings.of_shortcuts(shortcuts),
            *findings.of_labels(cases, groups),
            *findings.of_masks(cohort, surveys),
            *findings.of_marks(cases, surveys),
        ],
        duplicates=duplicates,
        marks=[survey.marks for survey in surveys],
        signatures=by_digest(cases, surveys),
        shortcuts=shortcuts,
    )


def _frames_of_one_file(cases: Sequence[Case]) -> bool:
    return len({case.image for case in cases}) == 1 and len({case.frame for case in cases}) == len(cases)


def _joined(cases: Sequence[Case], duplicates: Sequence[Sequence[int]]) -> list[int]:
    copies = {index: ("duplicate", number) for number, group in enumerate(duplicates) for index in group}
    return linked_groups([(case.group, copies.get(index, case.group)) for index, case in enumerate(cases)])
