"""Draw dots along reference outlines, and measure how well the masks come back.

    python benchmarks/dots.py busi/cases.csv --folds 0 --clean harmonicss/cases.csv

Every lesion image is drawn once per colour, with a random width (2 to 5 px), spacing (6 to 15 px) and style,
and scored as it is and after saving as JPEG (quality 85 to 95). A refusal counts as Dice 0.
"""

import argparse
import csv
import io
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.measure import find_contours

from sonocad.contour.shapes import dice
from sonocad.errors import ImageError
from sonocad.transforms.dot_contour import DotContourToMask, PaintOutDots

Colour = tuple[int, int, int]
OTHERS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 0, 255), (255, 140, 0), (120, 200, 255)]
COLOURS: dict[str, list[Colour]] = {
    "white": [(255, 255, 255), (255, 255, 255), (240, 240, 240)],
    "yellow": [(255, 255, 0)],
    "cyan": [(0, 255, 255)],
    "other": OTHERS,
}
STYLES = ("round", "square", "smooth")


def place_dots(mask: np.ndarray, spacing: float, *, by_index: bool = False) -> np.ndarray:
    """Points along each of the mask's outlines, every ``spacing`` pixels of arc or of a pixel walk."""
    points = []
    for contour in find_contours(np.pad(mask, 1).astype(float), 0.5):
        steps = np.diff(contour, axis=0)
        way = np.append(0, np.cumsum(np.abs(steps).max(axis=1) if by_index else np.hypot(*steps.T)))
        stops = np.arange(0, way[-1], spacing)
        points.append(np.column_stack([np.interp(stops, way, axis) - 1 for axis in contour.T]))
    return np.vstack(points)


def draw_dots(scan: np.ndarray, points: np.ndarray, *, colour: Colour, width: int, style: str) -> np.ndarray:
    """A (3, row, column) copy of a uint8 scan with dots on it. The smooth style is anti-aliased."""
    cover = np.zeros(np.add(scan.shape[1:], 16), dtype=np.float32)
    for point in points + 8:
        if style != "smooth":
            shift = (width - 1) / 2 % 1
            point = np.rint(point - shift) + shift
        row, column = point.astype(int)
        box = np.s_[row - 4 : row + 6, column - 4 : column + 6]
        away = np.abs(np.mgrid[box] - point[:, None, None])
        inside = width / 2 - (away.max(axis=0) if style == "square" else np.hypot(*away))
        cover[box] = np.maximum(cover[box], np.clip(inside + 0.5, 0, 1) if style == "smooth" else inside >= 0)
    cover = cover[8:-8, 8:-8]
    return np.rint(scan * (1 - cover) + np.array(colour, np.float32)[:, None, None] * cover).astype(np.uint8)


def as_jpeg(scan: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(scan.transpose(1, 2, 0)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)).transpose(2, 0, 1)


def read_cases(table: Path, folds: list[str], *, every: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each row's (3, row, column) scan and its mask, which is empty if the row has none."""
    with table.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if not folds or row["fold"] in folds]
    for row in rows[::every]:
        scan = np.asarray(Image.open(table.parent / row["image"]).convert("RGB")).transpose(2, 0, 1)
        mask = np.zeros(scan.shape[1:], dtype=bool)
        for path in filter(None, row.get("mask", "").split("|")):
            mask |= np.asarray(Image.open(table.parent / path).convert("L")) > 127
        yield np.ascontiguousarray(scan), mask


def trials(scan: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, str, np.ndarray]]:
    """The scan with its outline drawn in each colour and saved in each form."""
    for name, colours in COLOURS.items():
        spacing = int(rng.integers(6, 16))
        points = place_dots(ndimage.binary_fill_holes(mask), spacing, by_index=rng.random() < 0.3)
        points += rng.uniform(-1, 1, points.shape) * (rng.random() < 0.3)
        colour, style = colours[rng.integers(len(colours))], STYLES[rng.integers(len(STYLES))]
        drawn = draw_dots(scan, points, colour=colour, width=int(rng.integers(2, 6)), style=style)
        yield name, "PNG", drawn
        yield name, "JPEG", as_jpeg(drawn, int(rng.integers(85, 96)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, metavar="DATA_CSV", help="a table with image and mask columns")
    parser.add_argument("--folds", nargs="+", default=[], help="use only these folds")
    parser.add_argument("--every", type=int, default=1, help="use only every n-th row")
    parser.add_argument("--clean", type=Path, nargs="+", default=[], help="more tables for false alarms")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    scores = defaultdict(list)
    for scan, mask in read_cases(options.table, options.folds, every=options.every):
        for colour, form, drawn in trials(scan, mask, rng) if mask.any() else ():
            try:
                score = dice(np.asarray(DotContourToMask()(drawn))[0], mask)
            except ImageError:
                score = 0.0
            scores[colour, form].append(score)
    scores["all", "both"] = [score for group in scores.values() for score in group]
    print("| Colour | File | n | Mean Dice | Refusals |\n|---|---|--:|--:|--:|")
    for (colour, form), group in scores.items():
        print(f"| {colour} | {form} | {len(group)} | {np.mean(group):.3f} | {group.count(0.0)} |")

    print("\n| Untouched scans | n | Changed by painting | Median CPU time |\n|---|--:|--:|--:|")
    for table in [options.table, *options.clean]:
        changed, seconds = [], []
        for scan, _ in read_cases(table, options.folds, every=options.every):
            start = time.process_time()
            painted = PaintOutDots()(scan)
            seconds.append(time.process_time() - start)
            changed.append(not np.array_equal(painted, scan))
        name = table.resolve().parent.name
        share = f"{sum(changed)} ({np.mean(changed):.1%})"
        print(f"| {name} | {len(changed)} | {share} | {1000 * np.median(seconds):.0f} ms |")


if __name__ == "__main__":
    main()
