"""Measure `sonocad check`: python benchmarks/audit.py DATA WORK [busi] [planted] [scale]

DATA holds busi, busi_reference, breast_usg, harmonicss and brain_t1. `scale` writes 7,800 images (2 GB) into WORK.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

_CHECK = """
import sys
from pathlib import Path
from sonocad.cohort import DataOptions
from sonocad.workflows.check import check
data, json_file, page = map(Path, sys.argv[1:])
check(data, DataOptions(), json_file=json_file, page=page)
"""
_LISTED_AS = {"calipers": {"measurement"}, "text": {"text", "overlay", "pictogram"}, "doppler": {"doppler"}}


def read_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, delimiter=delimiter))


def timed_check(table: Path, stem: Path) -> dict[str, Any]:
    """Run the whole job in a process of its own, imports and page included."""
    start = time.monotonic()
    child = subprocess.Popen([sys.executable, "-c", _CHECK, table, f"{stem}.json", f"{stem}.html"])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"The check of {table} failed.")
    found = json.loads(Path(f"{stem}.json").read_bytes())
    print(
        f"check on {len(found['cases'])} images: {time.monotonic() - start:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB"
    )
    return found


def share(hits: int, total: int) -> str:
    return f"{hits} of {total} ({hits / max(total, 1):.1%})"


def pairs(groups: Iterable[Iterable[Any]]) -> set[tuple[Any, Any]]:
    return {pair for group in groups for pair in combinations(sorted(group), 2)}


def busi(data: Path, work: Path) -> None:
    """Against the published list. Thresholds were set on its first, third, fifth... groups."""
    found = timed_check(data / "busi" / "cases.csv", work / "busi")
    rows = read_rows(data / "busi_reference" / "dataset_comment_list.csv", ";")
    groups = [[name.strip() for name in row["Filename"].strip("{}").split("&")] for row in rows]
    ours = pairs([Path(name).stem for name in group] for group in found["duplicates"])
    marks = {Path(case["image"]).stem: set(case["marks"]) for case in found["cases"]}
    tuning = {name for group in groups[::2] for name in group}
    for half, title in enumerate(("tuning half", "reporting half")):
        listed = pairs(groups[half::2])
        # A pair of ours that joins the halves counts in the reporting one.
        own = {pair for pair in ours if tuning.issuperset(pair) != half}
        print(f"{title}: listed pairs found {share(len(own & listed), len(listed))}", end="; ")
        print(f"ours listed {share(len(own & listed), len(own))}")
        print(f"  not listed: {sorted(own - listed)}\n  missed: {sorted(listed - own)}")
        noted = {
            name: set(row["Annotation"].split("&")) - {""}
            for row, group in zip(rows[half::2], groups[half::2], strict=True)
            for name in group
        }
        for kind in "any mark", *_LISTED_AS:
            calls = Counter(
                (bool(words & _LISTED_AS[kind]), kind in marks[name])
                if kind in _LISTED_AS
                else (bool(words), bool(marks[name]))
                for name, words in noted.items()
            )
            sensitivity, specificity = (
                share(calls[is_, is_], calls[is_, True] + calls[is_, False]) for is_ in (True, False)
            )
            print(f"  {kind}: sensitivity {sensitivity}, specificity {specificity}")
    print(f"split screens, of which the list has none: {sum('split' in own for own in marks.values())}")


def planted(data: Path, work: Path) -> None:
    """One altered copy of every scan, audited together with the scans, and then against a run's record of them."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from sonocad.audit.duplicates import find_duplicates
    from sonocad.audit.sketches import recognise, sketch
    from sonocad.audit.survey import survey_image
    from sonocad.images import load_image
    from tests.audit.copies import CHANGES, altered

    rng = np.random.default_rng(0)
    for name in "breast_usg", "harmonicss", "brain_t1":
        scans, copies = [], []
        for number, row in enumerate(rows := read_rows(data / name / "cases.csv")):
            image = load_image(data / name / row["image"]).display()
            scans.append(survey_image(image).signature)
            copies.append(survey_image(altered(image, CHANGES[number % len(CHANGES)], rng)).signature)
        count = len(scans)
        groups = find_duplicates(scans + copies, [""] * 2 * count)
        joined = pairs(groups)
        missed = Counter(
            CHANGES[index % len(CHANGES)] for index in range(count) if (index, index + count) not in joined
        )
        others = pairs({Path(rows[index % count]["image"]).stem for index in group} for group in groups)
        print(f"{name}: copies found {share(count - missed.total(), count)}, missed {dict(missed)}")
        print(f"  pairs of different files: {sorted(others)}")
        # Half of the scans stand for the training set, and the copies of the other half must pass.
        recognised, wrong = 0, []
        for half in 0, 1:
            for index in recognise([sketch(scan) for scan in scans[half::2] if scan], copies):
                recognised += index % 2 == half
                wrong += [rows[index]["image"]] * (index % 2 != half)
        print(f"  from the record alone: {share(recognised, count)}; taken for another scan: {wrong}")


def scale(data: Path, work: Path) -> None:
    """BUSI ten times over. Each time is flipped or turned in its own way, so that it adds new scans and not copies."""
    (folder := work / "large").mkdir(exist_ok=True)
    table = []
    for number, row in enumerate(read_rows(data / "busi" / "cases.csv")):
        sources = [Image.open(data / "busi" / name).convert("L") for name in (row["image"], row["mask"].split("|")[0])]
        for way, (turn, mirror) in enumerate(product((0, 180, 30, 210, -30), (0, 1))):
            names = [f"{number}-{way}.png", f"{number}-{way}_mask.png"]
            for source, name, resample in zip(
                sources, names, (Image.Resampling.BILINEAR, Image.Resampling.NEAREST), strict=True
            ):
                if not (folder / name).exists():
                    (ImageOps.mirror(source) if mirror else source).rotate(turn, resample).save(
                        folder / name, compress_type=zlib.Z_RLE
                    )
            table.append([*names, row["label"], f"{row['patient']}-{way}"])
    with (folder / "cases.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["image", "mask", "label", "patient"], *table])
    found = timed_check(folder / "cases.csv", work / "large")
    mixed = [group for group in found["duplicates"] if len({name.partition("-")[2] for name in group}) > 1]
    print(f"  {len(found['duplicates'])} groups, the largest of {max(map(len, found['duplicates']))}")
    print(f"  groups that mix two ways of turning, and so are false: {mixed}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (busi, planted, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=["busi", "planted"])
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.parts:
        parts[chosen](arguments.data, arguments.work)
