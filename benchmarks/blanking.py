"""Measure blanking and the search for marks: python benchmarks/blanking.py DATA WORK READER FONT [PART ...]

The parts are names, lesions and marks. DATA holds busi, busi_reference, mmotu, ddti and bus_uclm. READER is
PP-OCRv6_rec_small.onnx, from the wheel of RapidOCR 3.10.0. FONT is wqy-microhei.ttc, from Debian's fonts-wqy-microhei.

Figures are reported on fold 0, on which the detector was not trained. --tuning takes the other folds.
WORK gets sheets of pictures to look at: the names that kept the most ink, and the lesions that lost the most.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from planted_names import Reader, cut_out, plant_name
from sonocad.audit.survey import survey_image
from sonocad.images import load_image
from sonocad.report.redact import redact
from sonocad.screen.scan_area import find_scan_area

SETS = ("busi", "mmotu", "ddti", "bus_uclm")


def sample(name: str, count: int | None = None) -> list[dict[str, str]]:
    """Rows in a seeded order, again from the start if there are fewer than `count`."""
    with (arguments.data / name / "cases.csv").open(encoding="utf-8") as stream:
        rows = [row for row in csv.DictReader(stream) if (row["fold"] != "0") == arguments.tuning]
    order = np.random.default_rng(0).permutation(len(rows))
    return [rows[index] for index in np.resize(order, count or len(rows))]


def scan(name: str, row: dict[str, str]) -> np.ndarray:
    return load_image(arguments.data / name / row["image"]).display()


def write_sheet(name: str, pairs: Sequence[Sequence[Image.Image]], size: tuple[int, int]) -> None:
    """Each pair is a picture before blanking and after it."""
    sheet = Image.new("RGB", (6 * (size[0] + 4), (len(pairs) // 3 + 1) * (size[1] + 4)), "navy")
    for index, picture in enumerate(picture for pair in pairs for picture in pair):
        picture.thumbnail(size)
        sheet.paste(picture, (index % 6 * (size[0] + 4), index // 6 * (size[1] + 4)))
    sheet.save(arguments.work / f"{name}.png")


def names() -> None:
    rng, reader = np.random.default_rng(int(arguments.tuning)), Reader(arguments.reader)
    kept, legible = [], []
    for name in SETS:
        for row in sample(name, arguments.names // len(SETS)):
            image, planted = plant_name(scan(name, row), rng, arguments.font)
            blanked = redact(image)
            share = blanked[:, planted.ink].any(axis=0).mean()
            kept.append((share, cut_out(image, planted), cut_out(blanked, planted)))
            # Where all the ink is black, there is nothing to read.
            if share and reader.is_legible(blanked, planted):
                legible.append((name, planted.text, planted.size, round(planted.angle), planted.contrast))
    print(f"names: {len(legible)} of {len(kept)} legible after blanking {legible}")
    print(f"  more than a fifth of the ink is left of {sum(own[0] > 0.2 for own in kept)}")
    write_sheet("names", [own[1:] for own in sorted(kept, key=lambda own: -own[0])[:60]], (300, 44))


def lesions() -> None:
    """Lesions that do have text on them count too, and are told from the others by eye, on the sheet."""
    worst, total = [], 0
    for name in SETS:
        for row in sample(name)[-arguments.scans :]:
            masks = [Image.open(arguments.data / name / file).convert("L") for file in row["mask"].split("|")]
            lesion = np.max([np.asarray(mask) for mask in masks], axis=0) > 127
            if not lesion.any():
                continue
            total += 1
            image = scan(name, row)
            blanked = redact(image)
            lost = (blanked != image).any(axis=0)[lesion].mean()
            if lost > 0.05:
                outside = 1 - find_scan_area(image)[lesion].mean()
                print(f"  {name}/{row['image']}: {lost:.0%} lost; {outside:.0%} lies outside the scan area")
                worst.append([Image.fromarray(own.max(axis=0)) for own in (image, blanked)])
    print(f"lesions: {len(worst)} of {total} lose over 5%")
    write_sheet("lesions", worst, (320, 260))


def marks() -> None:
    with (arguments.data / "busi_reference" / "dataset_comment_list.csv").open(encoding="utf-8-sig") as stream:
        notes = {
            file.strip(): row["Annotation"]
            for row in csv.DictReader(stream, delimiter=";")
            for file in row["Filename"].strip("{}").split("&")
        }
    calls: dict[str, Counter[tuple[bool, bool]]] = {}

    def count(title: str, truth: bool, found: bool) -> None:
        calls.setdefault(title, Counter())[truth, found] += 1

    for row in sample("bus_uclm"):
        # Its makers count a Doppler box as a mark, and not the body marker that every scan has.
        found = survey_image(scan("bus_uclm", row)).marks
        count("bus_uclm, calipers or Doppler", row["marks"] == "yes", bool(found & {"calipers", "doppler"}))
    for row in sample("busi"):
        found, note = survey_image(scan("busi", row)).marks, notes[Path(row["image"]).stem]
        count("busi, calipers", "measurement" in note, "calipers" in found)
        count("busi, any mark", bool(note), bool(found))
    for title, own in calls.items():
        print(
            f"{title}: sensitivity {own[True, True]} of {own[True, True] + own[True, False]}, "
            f"specificity {own[False, False]} of {own[False, False] + own[False, True]}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (names, lesions, marks)}
    parser = argparse.ArgumentParser(description=__doc__)
    for path in "data", "work", "reader", "font":
        parser.add_argument(path, type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--names", type=int, default=500)
    parser.add_argument("--scans", type=int, default=0, help="the most scans of each set whose lesions are measured")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for chosen in arguments.parts:
        parts[chosen]()
