"""The three forms of DATA: a table, a folder with a cases.csv, and a folder with one subfolder per class."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sonocad.cohort.case import COLUMNS, Case, Cohort, DataOptions
from sonocad.cohort.cells import parse_row, plain
from sonocad.cohort.table import TABLE_SUFFIXES, column_key, read_table
from sonocad.errors import ImageError, Refusal
from sonocad.images import find_images, read_header

TABLE_NAME = "cases.csv"
_DEFAULTS = DataOptions()
_MASK_NAME = re.compile(r"(?i)(.+?)_mask(?![a-z]).*")


def read_cohort(data: Path, options: DataOptions = _DEFAULTS, *, usual: DataOptions = _DEFAULTS) -> Cohort:
    """Read DATA without opening its images. Only what stops all reading is raised; see `all_problems`.

    `usual` is how a model's own training table was read. It applies where `options` are silent, and its
    column names only where this table has such columns.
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
            cohort = read_cohort(path, replace(options, reads_folds=False), usual=usual)
            cases += cohort.cases
            problems += cohort.problems
        elif path.is_dir():
            images = [
                Case(name=str(image), image=image, where=str(image), masks=tuple(masks))
                for image, masks in _pair_masks(find_images(path))[0].items()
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
    image_columns = [named["image"]] if "image" in named else [usual.named.get("image", "image"), "image"]
    table = read_table(path, key_columns=image_columns)
    present = set(map(column_key, table.headers))
    named = {ours: theirs for ours, theirs in usual.named.items() if column_key(theirs) in present} | named
    problems = [
        f"--column {ours}={theirs}: {ours!r} is none of {', '.join(COLUMNS)}."
        for ours, theirs in named.items()
        if ours not in COLUMNS
    ] + [
        f"{path} has no column {theirs!r} to take as `{ours}`. Its columns are {', '.join(table.headers)}."
        for ours, theirs in named.items()
        if column_key(theirs) not in present
    ]
    unused = {} if options.reads_folds else {"fold": ""}
    cases = [
        parse_row(
            cells | {ours: cells.get(column_key(theirs), "") for ours, theirs in named.items()} | unused,
            folder=path.parent,
            where=f"{path}, row {number}",
        )
        for number, cells in table.rows.items()
    ]
    return Cohort(source=path, cases=cases, problems=problems)


def _from_class_folders(folder: Path, options: DataOptions) -> Cohort:
    images, strays = _pair_masks(find_images(folder))
    problems = [f"{mask} is named like a mask, but its image is missing. Add it, or move the mask." for mask in strays]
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
    return Cohort(source=folder, cases=cases, problems=problems)


def _pair_masks(files: Sequence[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each image with its `x_mask*` files, and the masks that belong to no image."""

    def stem(path: Path) -> str:
        return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem.casefold()

    masks = defaultdict(list)
    images = []
    for file in files:
        if match := _MASK_NAME.fullmatch(stem(file)):
            masks[file.parent, match[1]].append(file)
        else:
            images.append(file)
    paired = {image: masks.get((image.parent, stem(image)), []) for image in images}
    used = {mask for own in paired.values() for mask in own}
    return paired, [mask for own in masks.values() for mask in own if mask not in used]


def _filter(cohort: Cohort, given: DataOptions, usual: DataOptions) -> None:
    """Keep the rows that `where` asks for. A model's own filter applies only to a table with that column."""
    for column, wanted in (given.where or usual.where).items():
        values = {id(case): plain(case.cell(column_key(column)) or "") for case in cohort.cases}
        kept = [case for case in cohort.cases if values[id(case)].casefold() == plain(wanted).casefold()]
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
    spellings = Counter(case.label for case in cohort.cases if case.label)
    spelling: dict[str, str] = {}
    for label, _ in spellings.most_common():
        spelling.setdefault(label.casefold(), label)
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
