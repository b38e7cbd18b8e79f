"""The three forms of DATA: a table, a folder with a cases.csv, and a folder with one subfolder per class."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sonocad.cohort.case import COLUMNS, JOIN_COLUMNS, Case, Cohort, DataOptions
from sonocad.cohort.cells import parse_row, plain
from sonocad.cohort.export import STRAY
from sonocad.cohort.folder import scans_in
from sonocad.cohort.join import join
from sonocad.cohort.sides import only_side
from sonocad.cohort.table import TABLE_SUFFIXES, NoHeader, column_key, read_table
from sonocad.errors import ImageError, Refusal
from sonocad.images import read_header

logger = logging.getLogger(__name__)

TABLE_NAME = "cases.csv"
_DEFAULTS = DataOptions()


def read_cohort(
    data: Path, options: DataOptions = _DEFAULTS, *, usual: DataOptions = _DEFAULTS, quiet: bool = False
) -> Cohort:
    """Read DATA without decoding its images. Only what stops all reading is raised; see `all_problems`.

    Args:
        usual: How a model's own training table was read. It applies where `options` are silent, and its column
            names only where this table has such columns. Its sheet and its folder of images never apply.
        quiet: The caller reports `unmatched` itself.
    """
    if not data.exists():
        raise Refusal(f"{data} does not exist. Give a CSV or xlsx table, or a folder of scans.")
    table = data / TABLE_NAME if data.is_dir() else data
    if table.is_file() and table.suffix.lower() not in TABLE_SUFFIXES:
        raise Refusal(f"{data} is not a table. Give a CSV or xlsx file, or a folder of scans.")
    cohort = _from_table(table, options, usual) if table.is_file() else _from_class_folders(data, options)
    if not cohort.cases:
        raise Refusal(f"{cohort.source} holds no scans. See the manual's page on data for the three layouts.")
    for case in cohort.cases:
        case.mask_value = usual.mask_value if options.mask_value is None else options.mask_value
    _filter(cohort, options, usual)
    _relabel(cohort, options, usual)
    if cohort.unmatched and not quiet:
        logger.warning("%s\n`sonocad check` lists them.", "\n".join(map(str, cohort.unmatched)))
    if options.images and len(kinds := {case.extra.get("modality") for case in cohort.cases} - {None, "OT"}) > 1:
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
        if (path / TABLE_NAME).is_file() or (path.is_file() and path.suffix.lower() in TABLE_SUFFIXES):
            cohort = read_cohort(path, replace(options, for_training=False), usual=usual)
            cases += cohort.cases
            problems += cohort.problems
            if path.is_dir() and not options.images and (count := len(unlisted_scans(path, cohort.cases))):
                logger.warning("Left out: %d of the folder's scans, which its %s does not list.", count, TABLE_NAME)
        elif options.images:
            problems.append(f"--images finds the scans of a table's rows, and {path} is no table. Leave out either.")
        elif path.is_dir():
            scans, others = scans_in(path)
            for part in others:
                logger.warning("%s", part)
            images = [
                Case(name=str(image), image=image, where=str(image), masks=tuple(masks))
                for image, masks in scans.items()
                if not any(image.resolve().is_relative_to(folder.resolve()) for folder in ignore)
            ]
            cases += images
            problems += [] if images else [f"{path} holds no scans. Give an image, a table or another folder."]
        else:
            cases.append(Case(name=str(path), image=path, where=str(path)))
    if not any(path.exists() for path in inputs):
        problems += [f"{path} does not exist. Give an image, a folder or a table." for path in inputs]
    if problems:
        raise Refusal(problems)
    return [frame for case in cases for frame in _frames(case, options.whole_volumes)]


def unlisted_scans(folder: Path, cases: Sequence[Case]) -> dict[Path, list[Path]]:
    """The folder's scans, with their masks, that are neither the image nor a mask of any case."""
    named = {os.path.normpath(path) for case in cases for path in (case.image, *case.masks)}
    return {image: masks for image, masks in scans_in(folder)[0].items() if os.path.normpath(image) not in named}


def _frames(case: Case, whole_volumes: bool) -> list[Case]:
    if case.fault:
        return [case]
    try:
        header = read_header(case.image)
    except ImageError as error:
        return [replace(case, fault=str(error))]
    frames: Sequence[int | None] = [case.frame]
    if case.frame is None and header.frames > 1:
        frames = [header.frames // 2] if whole_volumes and header.kind == "volume" else range(header.frames)
    return [replace(case, frame=frame, simulated=header.simulated) for frame in frames]


def _from_table(path: Path, options: DataOptions, usual: DataOptions) -> Cohort:
    named = options.named
    keys = ("image", "accession", "patient") if options.images else ("image",)
    names = [name for key in keys for name in ([named[key]] if key in named else [usual.named.get(key, key), key])]
    try:
        table = read_table(path, key_columns=list(filter(None, names)), sheet=options.sheet)
    except NoHeader as header:
        remedy = (
            "Name the column that says whose a row is: --column patient=NAME, accession=NAME or image=NAME."
            if options.images
            else "Name the column that holds the image paths with --column image=NAME, or, if there is none, give the "
            "folder of the scans with --images."
        )
        wanted = " or ".join(map(repr, dict.fromkeys(filter(None, names))))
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
    implied = {} if options.for_training else {"fold": ""}
    # A sheet with `Grade left` and `Grade right` has no column of sides.
    if options.images and "side" not in {*present, *named} and (side := only_side(named.get("label", ""), of="file")):
        implied["side"] = side
    cases = [
        parse_row(
            cells | {ours: cells.get(column_key(theirs), "") for ours, theirs in named.items()} | implied,
            folder=path.parent,
            where=f"{path}, row {number}",
            keys=[key for key in keys if named.get(key, key in present)] or keys,
        )
        for number, cells in table.rows.items()
    ]
    cohort = Cohort(source=path, cases=cases, problems=problems)
    if options.images and problems:  # without those columns, the join would only add to them
        raise Refusal(problems)
    if options.images and cases:
        waived = [ours for ours, theirs in named.items() if not theirs]
        join(cohort, Path(options.images), waived=waived, with_unreadable=not options.for_training)
    return cohort


def _from_class_folders(folder: Path, options: DataOptions) -> Cohort:
    images, others = scans_in(folder)
    strays = [mask for part in others if part.reason == STRAY for mask in part.places]
    problems = [f"{mask} is named like a mask, but its image is missing. Add it, or move the mask." for mask in strays]
    if options.images or options.sheet:
        raise Refusal(f"{folder} has no {TABLE_NAME}, and --images and --sheet are for a table. Give the table itself.")
    if options.named:
        problems.append(f"{folder} has no {TABLE_NAME}, so it has no columns to name. Give the table itself.")
    cases = []
    for image, masks in images.items():
        name = image.relative_to(folder)
        case = Case(name=name.as_posix(), image=image, where=str(image), masks=tuple(masks))
        if len(name.parts) > 1:
            case.label = plain(name.parts[0])
        cases.append(case)
    if any(case.label for case in cases):
        for case in cases:
            case.fault = None if case.label else "lies in no class's subfolder. Move it into one."
    unmatched = [part for part in others if part.reason != STRAY]
    return Cohort(source=folder, cases=cases, problems=problems, unmatched=unmatched)


def _filter(cohort: Cohort, given: DataOptions, usual: DataOptions) -> None:
    """Keep the rows that `where` asks for. A model's own filter applies only to a table with that column."""
    for column, wanted in (given.where or usual.where).items():
        values = {id(case): plain(case.cell(column_key(column)) or "") for case in cohort.cases}
        kept = [case for case in cohort.cases if values[id(case)].casefold() == plain(wanted).casefold()]
        # A scan that fits rows of several values has none, and stays to be reported.
        chosen = set(map(id, kept))
        kept = kept and [case for case in cohort.cases if id(case) in chosen or (case.fault and not values[id(case)])]
        if kept and len(kept) < len(cohort.cases):
            cohort.left_out[f"whose {column} is not {wanted}"] = len(cohort.cases) - len(kept)
            cohort.cases = kept
        elif not kept and (given.where or any(values.values())):
            known = ", ".join(sorted(set(values.values()) - {""})[:20])
            remedy = f"Its values are: {known}." if known else "Name `site`, or a column of your own that is filled in."
            raise Refusal(f"No row of {cohort.source} has {wanted!r} in a column {column!r}. {remedy}")


def _relabel(cohort: Cohort, given: DataOptions, usual: DataOptions) -> None:
    """Give each class one spelling, then drop and merge as asked."""
    if not any("+" in (case.label or "") for case in cohort.cases):
        for case in cohort.cases:
            case.label = None if case.label == "-" else case.label
    written = defaultdict(list)
    for label, _ in Counter(case.label for case in cohort.cases if case.label).most_common():
        written[label.casefold()].append(label)
    spelling = {key: own[0] for key, own in written.items()}
    cohort.spellings = {own[0]: sorted(own) for own in written.values() if len(own) > 1}
    drop = {plain(label).casefold() for label in given.drop or usual.drop}
    merge = {plain(old).casefold(): plain(new) for old, new in (given.merge or usual.merge).items()}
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
