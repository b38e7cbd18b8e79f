"""Comparing two readers' labels of the same scans."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.cohort import Case, read_cohort
from sonocad.cohort.case import have_patients
from sonocad.cohort.groups import linked_groups
from sonocad.cohort.inspection import array_digest
from sonocad.cohort.structures import numbered
from sonocad.csv_file import write_csv
from sonocad.errors import Refusal
from sonocad.evaluation.agreement import agreement, dice
from sonocad.files import read_json, write_json
from sonocad.images import load_image
from sonocad.report import wording
from sonocad.report.html import write_page
from sonocad.report.provenance import accepted_drafts
from sonocad.runs.output_folder import OutputFolder
from sonocad.runs.record import base_record
from sonocad.screen.reference import reference_mask, reference_volume

logger = logging.getLogger(__name__)

TABLE = "labels.csv"
_LESION = "lesion"


@dataclass
class _Reading:
    """One reader's labels folder."""

    cases: dict[tuple[Path, int | None], Case]
    structures: list[str]
    unaided: bool

    def masks(self, case: Case) -> dict[str, np.ndarray]:
        case = replace(case, mask_value=numbered(self.structures) or None)
        scan = load_image(case.image, case.frame)
        volume = reference_volume(case, scan) if scan.header.frames > 1 else None
        mask = reference_mask(case, scan) if volume is None else volume
        return {name.casefold(): mask == number for number, name in enumerate(self.structures or [_LESION], 1)}


def is_labels_folder(path: Path) -> bool:
    return (path / TABLE).is_file() and (path / "app.json").is_file()


def compare_readers(folders: Sequence[Path], path: Path, *, overwrite: bool = False) -> int:
    """Write the Dice and kappa between two labels folders, over the scans that both have."""
    if (
        len({folder.resolve() for folder in folders}) != 2
        or len(folders) != 2
        or not all(map(is_labels_folder, folders))
    ):
        raise Refusal("To compare readers, give two different labels folders, and no run.")
    output = OutputFolder(path, "results", overwrite=overwrite)
    first, second = map(_read, folders)
    # A row that nobody has saved comes from the table of studies, so it is the same in both folders.
    pairs = [
        (case, second.cases[key])
        for key, case in first.cases.items()
        if key in second.cases and "saved_by" in case.extra | second.cases[key].extra
    ]
    names = [[name.casefold() for name in reading.structures or [_LESION]] for reading in (first, second)]
    problems = output.problems()
    if not pairs:
        problems.append(f"No scan has been labelled in both {folders[0]} and {folders[1]}.")
    if set(names[0]) != set(names[1]):
        problems.append(f"One reader has outlined {', '.join(names[0])}, and the other {', '.join(names[1])}.")
    if problems:
        raise Refusal(problems)
    dices: dict[str, list[float]] = {name: [] for name in names[0]}
    found, keys, simulated = [], [], True
    for one, other in pairs:
        both = one.has_mask and other.has_mask
        ours, theirs = (first.masks(one), second.masks(other)) if both else ({}, {})
        if both and ours[names[0][0]].shape != theirs[names[0][0]].shape:
            raise Refusal(f"Of {one.name}, one reader has outlined a slice, and the other the whole volume.")
        for name, values in dices.items():
            values.append(dice(ours[name], theirs[name]) if both else np.nan)
        found.append((_any(ours), _any(theirs)) if both else None)
        scan = load_image(one.image, one.frame)
        one.patient = one.patient or other.patient or scan.header.patient_id
        keys.append([one.image.resolve(), array_digest(scan.display()), *filter(None, [one.patient])])
        simulated &= scan.header.simulated
    labels = [(a.label.casefold(), b.label.casefold()) if a.label and b.label else None for a, b in pairs]
    titled = {f"Dice of the {name}": values for name, values in dices.items()}
    metrics = agreement(linked_groups(keys), dices=titled, found=found, labels=labels)
    metrics |= _facts(first, second, pairs) | {"simulated": simulated}
    with output.claim():
        output.clear_work()
        write_json(output.staging / "metrics.json", metrics)
        write_csv(output.staging / "readers.csv", _rows(pairs, dices))
        write_page(output.staging / "report.html", "agreement", title="Agreement between two readers", metrics=metrics)
        write_json(output.staging / output.record, base_record(only_simulated=simulated))
        output.publish()
    output.finish()
    for name, figure in metrics["figures"].items():
        value, interval = wording.number(figure["value"]), wording.interval(figure)
        logger.info("%s: %s (95%% interval %s; %d scans)", name, value, interval, figure["n"])
    for line in metrics["cautions"]:
        logger.info("%s", line)
    if simulated:
        logger.info(wording.SIMULATED)
    logger.info("Report: %s. readers.csv beside it lists each scan, and is private.", path / "report.html")
    return 0


def _read(folder: Path) -> _Reading:
    if len((folder / TABLE).read_bytes().splitlines()) < 2:
        raise Refusal(f"No label has been saved in {folder} yet.")
    cases = read_cohort(folder / TABLE).cases
    # The mask of a whole volume belongs to no one slice.
    keys = [
        (case.image.resolve(), None if case.masks and case.masks[0].name.endswith(".nii.gz") else case.frame)
        for case in cases
    ]
    counts, vocabulary = Counter(keys), folder / "vocabulary.json"
    return _Reading(
        cases={key: case for key, case in zip(keys, cases, strict=True) if counts[key] == 1},
        structures=read_json(vocabulary)["structures"] if vocabulary.is_file() else [],
        unaided=read_json(folder / "app.json").get("unaided", False),
    )


def _any(masks: dict[str, np.ndarray]) -> bool:
    return any(mask.any() for mask in masks.values())


def _facts(first: _Reading, second: _Reading, pairs: Sequence[tuple[Case, Case]]) -> dict[str, Any]:
    cautions = []
    if not (first.unaided or second.unaided):
        cautions.append("Neither reading was unaided. Readers who start from the same drafts agree more than others.")
    for reader, cases in zip(("First", "Second"), zip(*pairs, strict=True), strict=True):
        cautions += [f"{reader} reader: {text}" for text in accepted_drafts(cases)]
    if not have_patients([case for case, _ in pairs]):
        cautions.append("The data names no patients. If any has several scans, the intervals are too narrow.")
    design = (
        f"The first reader has labelled {len(first.cases)} scans and the second {len(second.cases)}. "
        f"They are compared on {len(pairs)}. A scan that a table lists twice is left out."
    )
    return {"design": design, "cautions": cautions}


def _rows(pairs: Sequence[tuple[Case, Case]], dices: dict[str, list[float]]) -> list[list[Any]]:
    rows: list[list[Any]] = [["image", "frame", "first_label", "second_label", *(f"dice_{name}" for name in dices)]]
    for (one, other), *scores in zip(pairs, *dices.values(), strict=True):
        known = [None if np.isnan(score) else score for score in scores]
        rows.append([str(one.image.resolve()), one.frame, one.label, other.label, *known])
    return rows
