"""The three forms of DATA: a table, a folder with a cases.csv, and a folder with one subfolder per class."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sonocad.cohort.case import COLUMNS, IMAGE_FILE, JOIN_COLUMNS, Case, Cohort, DataOptions
from sonocad.cohort.folder import read_class_folders, scans_in
from sonocad.cohort.pacs.join import join
from sonocad.cohort.pacs.pattern import Pattern
from sonocad.cohort.selection import filter_rows, relabel
from sonocad.cohort.structures import check_structures
from sonocad.cohort.tables.batch import is_batch_table, take_mask_values
from sonocad.cohort.tables.cells import parse_row
from sonocad.cohort.tables.patients import unused_patient_column
from sonocad.cohort.tables.table import TABLE_SUFFIXES, NoHeader, column_key, read_table
from sonocad.errors import ImageError, Refusal
from sonocad.images import read_header
from sonocad.images.load import frame_index
from sonocad.images.masks import drawn_frame
from sonocad.in_memory import content_of, in_memory

logger = logging.getLogger(__name__)

TABLE_NAME = "cases.csv"
_DEFAULTS = DataOptions()
_MOST_LABELS = 12


def read_cohort(
    data: Path, options: DataOptions = _DEFAULTS, *, usual: DataOptions = _DEFAULTS, quiet: bool = False
) -> Cohort:
    """Read DATA without decoding its images. Only what stops all reading is raised; see `all_problems`.

    Args:
        usual: How a model's own training table was read. It applies where `options` are silent, and its column
            names only where this table has such columns. Its sheet, its folder of images and its pattern never apply.
        quiet: The caller reports `unmatched` itself.
    """
    if not _exists(data):
        raise Refusal(f"{data} does not exist. Give a CSV or xlsx table, or a folder of scans.")
    if options.pattern and not options.images:
        raise Refusal("--pattern says how to read the paths under --images. Add --images with the folder of the scans.")
    check_structures(options)
    table = data / TABLE_NAME if data.is_dir() else data
    if table.is_file() and table.suffix.lower() not in TABLE_SUFFIXES:
        raise Refusal(f"{data} is not a table. Give a CSV or xlsx file, or a folder of scans.")
    cohort = _from_table(table, options, usual) if is_table(table) else _from_folder(data, options)
    if not cohort.cases:
        problem = f"{cohort.source} holds no scans. See the manual's page on data for the three layouts."
        raise Refusal([problem, *map(str, cohort.unmatched)])
    chosen = options if options.structures or options.mask_value is not None else usual
    for case in cohort.cases:
        case.mask_value = dict(chosen.structures) or chosen.mask_value
    take_mask_values(cohort)
    filter_rows(cohort, options, usual)
    relabel(cohort, options, usual)
    if cohort.unmatched and not quiet:
        logger.warning("%s\n`sonocad check` lists them.", "\n".join(map(str, cohort.unmatched)))
    kinds = {case.extra.get("modality") for case in cohort.cases} - {None, "OT"}
    if options.images and len(kinds) > 1:
        logger.warning("The scans are of %d modalities. To keep one, add --where modality=US or MR.", len(kinds))
    return cohort


def read_inputs(
    inputs: Sequence[Path],
    options: DataOptions = _DEFAULTS,
    *,
    usual: DataOptions = _DEFAULTS,
    ignore: Sequence[Path] = (),
) -> list[Case]:
    """One case for each image or frame in the given images, folders and tables, outside the folders to `ignore`."""
    cases: list[Case] = []
    problems: list[str] = []
    for path in inputs:
        if is_table(path / TABLE_NAME) or is_table(path):
            cohort = read_cohort(path, replace(options, for_training=False), usual=usual)
            cases += cohort.cases
            problems += cohort.problems
            # Rows that a filter has removed are listed, but are no longer among the cases.
            lists_all = path.is_dir() and not (options.images or cohort.left_out)
            count = len(unlisted_scans(path, cohort.cases)) if lists_all else 0
            if count:
                logger.warning("Left out: %d of the folder's scans, which its %s does not list.", count, TABLE_NAME)
        elif options.images or options.pattern:
            problems.append(f"--images and --pattern are for a table's rows, and {path} is no table. Leave them out.")
        elif path.is_dir():
            images = [
                Case(name=str(image), image=image, where=str(image), masks=tuple(masks))
                for image, masks in unlisted_scans(path, []).items()
                if not any(image.resolve().is_relative_to(folder.resolve()) for folder in ignore)
            ]
            cases += images
            problems += [] if images else [f"{path} holds no scans. Give an image, a table or another folder."]
        else:
            cases.append(Case(name=str(path), image=path, where=str(path)))
    if not any(map(_exists, inputs)):
        problems += [f"{path} does not exist. Give an image, a folder or a table." for path in inputs]
    if problems:
        raise Refusal(problems)
    return [frame for case in cases for frame in _frames(case, options.whole_volumes)]


def is_table(path: Path) -> bool:
    if in_memory(path):
        return isinstance(content_of(path), list)
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES


def _exists(path: Path) -> bool:
    return in_memory(path) or path.exists()


def unlisted_scans(folder: Path, cases: Sequence[Case]) -> dict[Path, list[Path]]:
    """The folder's scans, with their masks, that are neither the image nor a mask of any case. The rest is counted."""
    named = {os.path.normpath(path) for case in cases for path in (case.image, *case.masks)}
    scans, others = scans_in(folder)
    for left in others:
        places = [place for place in left.places if os.path.normpath(place) not in named]
        if places:
            logger.warning("%s", replace(left, places=places))
    return {image: masks for image, masks in scans.items() if os.path.normpath(image) not in named}


def _frames(case: Case, whole_volumes: bool) -> list[Case]:
    if case.fault:
        return [case]
    try:
        header = read_header(case.image)
    except ImageError as error:
        return [replace(case, fault=str(error))]
    frames: Sequence[int | None] = [case.frame]
    if case.frame is None and whole_volumes and header.kind == "volume":
        frames = [header.frames // 2]
        with suppress(ImageError):  # a model that needs the mask reports its fault
            frames = [frame_index(drawn_frame(case.masks, case.image, value=case.mask_value), header.frames)]
    elif case.frame is None and header.frames > 1:
        frames = range(header.frames)
    return [replace(case, frame=frame, simulated=header.simulated) for frame in frames]


def _from_table(path: Path, options: DataOptions, usual: DataOptions) -> Cohort:
    named = options.named
    keys = ("image", "accession", "patient") if options.images else ("image",)
    names = [name for key in keys for name in ([named[key]] if key in named else [usual.named.get(key, key), key])]
    encoding = options.encoding or usual.encoding
    try:
        table = read_table(path, key_columns=list(filter(None, names)), sheet=options.sheet, encoding=encoding)
    except NoHeader as header:
        remedy = (
            "Name the column that says whose a row is: --column patient=NAME, accession=NAME or image=NAME."
            if options.images
            else "Name the column that holds the image paths with --column image=NAME, or, if there is none, give the "
            "folder of the scans with --images."
        )
        wanted = " or ".join(map(repr, dict.fromkeys(filter(None, names))))
        if not str(header).isascii():
            remedy += " If that header is garbled, add --encoding NAME."
        raise Refusal(
            f"{path} has no column {wanted}; its header seems to be {str(header)[:200]!r}. {remedy}"
        ) from None
    present = set(map(column_key, table.headers))
    named = {ours: theirs for ours, theirs in usual.named.items() if column_key(theirs) in present} | named
    problems = [
        f"--column {ours}={theirs}: {ours!r} is none of {', '.join(COLUMNS + JOIN_COLUMNS)}."
        for ours, theirs in named.items()
        if ours not in COLUMNS + JOIN_COLUMNS
    ] + [
        f"{path} has no column {theirs!r} to take as `{ours}`. Its columns are {', '.join(table.headers)}."
        for ours, theirs in named.items()
        if theirs and column_key(theirs) not in present
    ]
    if "label" not in named and is_batch_table(table.headers, (row.get("label", "") for row in table.rows.values())):
        logger.warning("`Label` is taken as the value in each mask. If it holds your classes, add --label Label.")
        named["label"] = ""
    implied = {} if options.for_training else {"fold": ""}
    cases = [
        parse_row(
            cells | {ours: cells.get(column_key(theirs), "") for ours, theirs in named.items()} | implied,
            folder=path.parent,
            where=f"{path}, row {number}",
            keys=[key for key in keys if named.get(key, key in present)] or keys,
        )
        for number, cells in table.rows.items()
    ]
    others = _other_columns(table.headers, named)
    for case, cells in zip(cases, table.rows.values(), strict=True):
        case.cells = {header: cells.get(key, "") for key, header in others.items()}
    cohort = Cohort(source=path, cases=cases, problems=problems, headers=table.headers)
    cohort.label_column = named.get("label", "label")
    if table.code_page:
        _log_encoding(cohort, table.code_page, given=bool(options.encoding))
    if options.images and problems:  # without those columns, the join would only add to them
        raise Refusal(problems)
    if options.for_training and "patient" not in {*present, *named}:
        cohort.problems += unused_patient_column(cohort, taken=named.values())
    if options.images and cases:
        filters = {column_key(column): value for column, value in (*usual.where.items(), *options.where.items())}
        settled = {"side": filters["side"]} if filters.get("side") else {}
        settled |= {ours: "" for ours, theirs in named.items() if not theirs}
        folder, pattern = Path(options.images), Pattern(options.pattern) if options.pattern else None
        join(cohort, folder, pattern=pattern, settled=settled, with_unreadable=not options.for_training)
    return cohort


def _other_columns(headers: Sequence[str], named: Mapping[str, str]) -> dict[str, str]:
    """By their keys, the headers that predictions.csv does not have anyway. Paths go, as they fit only this table."""
    paths = {column_key(named.get(ours, ours)) for ours in ("image", "mask")}
    copied = {ours for ours in ("label", "patient", "fold", "frame") if column_key(named.get(ours, ours)) == ours}
    return {column_key(header): header for header in headers if column_key(header) not in {*paths, *copied, IMAGE_FILE}}


def _from_folder(folder: Path, options: DataOptions) -> Cohort:
    if options.images or options.sheet:
        raise Refusal(f"{folder} has no {TABLE_NAME}, and --images and --sheet are for a table. Give the table itself.")
    cohort = read_class_folders(folder)
    if options.named:
        cohort.problems.append(f"{folder} has no {TABLE_NAME}, so it has no columns to name. Give the table itself.")
    return cohort


def _log_encoding(cohort: Cohort, encoding: str, *, given: bool) -> None:
    """Show the labels of a table that is not Unicode, since only the user can tell whether they are garbled."""
    labels = sorted({case.label for case in cohort.cases if case.label}, key=lambda label: (label.isascii(), label))
    shown = f" Its labels read as: {', '.join(labels[:_MOST_LABELS])}." if labels else ""
    message = (
        f"{cohort.source} is not Unicode, and was read as {encoding}.{shown} If its words come out wrong, add "
        '--encoding NAME (such as cp1250, cp1253, cp932 or cp949), or save it as "CSV UTF-8".'
    )
    logger.log(logging.INFO if given else logging.WARNING, "%s", message)
