"""The studies on offer. Their files are only ever read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.cohort import Case, DataOptions, read_inputs
from sonocad.cohort.reader import TABLE_NAME, unlisted_scans
from sonocad.cohort.tables.table import TABLE_SUFFIXES, NoHeader, column_key, read_table
from sonocad.errors import Refusal
from sonocad.files import read_json
from sonocad.runs.output_folder import RESULTS_RECORD
from sonocad.runs.record import recorded_options

PREDICTIONS = "predictions.csv"


@dataclass(kw_only=True)
class Predicted(Case):
    """A study from predictions.csv. The mask and the box in its `row` are a model's, so they are no annotation."""

    row: Case


def list_studies(
    data: Path, config: Config | None, table: Mapping[str, Any] | None = None, classes: Sequence[str] = ()
) -> dict[str, Case]:
    """List a table's rows, or a folder's cases.csv and then its other images, as `sonocad predict` would read them.

    The key is the path within the folder, or as the table has it, with the number of a frame or slice that is a study
    by itself.

    Args:
        table: the settings that say how to read a table.
        classes: an image that no table lists gets the class that its subfolder is named after, if it is one of these.
    """
    data = _table_or_folder(data)
    if not (data.is_dir() or (data.is_file() and data.suffix.lower() in TABLE_SUFFIXES)):
        raise Refusal(f"--studies {data} is not a folder or a table. Give the folder that holds the scans.")
    options = replace(config.data_options() if config else DataOptions(), **(table or {}))
    usual = replace(recorded_options(config.root), drop=(), where={}) if config else DataOptions()
    file = data / TABLE_NAME if data.is_dir() else data
    cases = read_inputs([file], options, usual=usual) if file.is_file() else []
    # Our own names for these columns now hold their values, and those may be corrected.
    renamed = set(map(column_key, options.named.values()))
    cases = [replace(case, extra={k: cell for k, cell in case.extra.items() if k not in renamed}) for case in cases]
    if cases and _is_predictions(file):
        cases = list(map(_predicted, cases))
    elif data.is_dir() and not (options.images or options.where or options.drop):
        cases += _unlisted(data, cases, options, classes)
    if not cases:
        raise Refusal(f"{data} holds no scans. Give a folder with PNG, JPEG, DICOM, NIfTI, NRRD or video files.")
    studies: dict[str, Case] = {}
    for case in cases:
        name = case.name or case.where
        if data.is_dir():
            name = (case.image.relative_to(data) if case.image.is_relative_to(data) else case.image).as_posix()
        printable = name.encode(errors="backslashreplace").decode()
        if printable != name:
            case = replace(case, fault="Its name is not Unicode, so no table can hold it. Rename it.")
        name = printable if case.frame is None or options.whole_volumes else f"{printable}, frame {case.frame}"
        key, copies = name, 1
        while key in studies:  # such as two lesions, each with its region
            copies += 1
            key = f"{name} ({copies})"
        studies[key] = replace(case, name=key)
    return studies


def without_annotations(studies: Mapping[str, Case]) -> dict[str, Case]:
    """Give the studies as an unaided reader gets them, with nothing that another reader or a model has said."""
    kept = "name", "image", "where", "patient", "frame", "spacing_mm", "site", "date", "fault", "simulated"
    return {key: Case(**{name: getattr(case, name) for name in kept}) for key, case in studies.items()}


def predicted_structures(data: Path) -> list[str]:
    """Give the structures in the masks of a predictions.csv, as the record beside it names them."""
    data = _table_or_folder(data)
    record = data.parent / RESULTS_RECORD
    return read_json(record).get("structures", []) if _is_predictions(data) and record.is_file() else []


def _table_or_folder(data: Path) -> Path:
    """Take an output folder of `sonocad predict` for its table, since its pictures are no scans."""
    return data / PREDICTIONS if (data / PREDICTIONS).is_file() and not (data / TABLE_NAME).is_file() else data


def _unlisted(folder: Path, listed: list[Case], options: DataOptions, classes: Sequence[str]) -> list[Case]:
    others = unlisted_scans(folder, listed)
    by_name = {name.casefold(): name for name in classes}
    return [
        replace(
            case,
            masks=tuple(others[case.image]),
            mask_value=dict(options.structures) or options.mask_value,
            label=by_name.get(case.image.relative_to(folder).parts[0].casefold()),
        )
        for case in (read_inputs(list(others), options) if others else ())
    ]


def _is_predictions(file: Path) -> bool:
    with suppress(NoHeader):
        if file.suffix.lower() == ".csv":
            return {"predicted", "box_score", "error"} <= {*read_table(file, key_columns=["image"]).headers}
    return False


def _predicted(row: Case) -> Predicted:
    own = {field.name: getattr(row, field.name) for field in fields(row)}
    return replace(Predicted(**own, row=row), masks=(), mask_value=None, box=None, extra={})
