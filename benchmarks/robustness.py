"""How a breast model's calls hold up on altered scans, what it flags, and how fast it is.

    python benchmarks/robustness.py RUN ../shared/data [calipers] [scanner] [foreign]

RUN is a run on BUSI with --folds. It is tried on the fold that its model has not seen.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from skimage import data as photographs

from generalist_runs import read_rows
from sonocad.bundle import Config
from sonocad.cohort import Case, read_cohort
from sonocad.cohort.inspection import bounding_box
from sonocad.contour.shapes import dice
from sonocad.files import read_json
from sonocad.images import load_image
from sonocad.inference import Prediction, predict_cases
from sonocad.screen.marks import find_marks
from sonocad.transforms import reference_mask

Pair = tuple[Image.Image, np.ndarray]
Predictor = Callable[[Sequence[Image.Image]], tuple[list[Prediction], list[np.ndarray]]]


def add_calipers(picture: Image.Image, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    """Two measurements across the lesion, or anywhere on a normal scan. Half have a dotted line, as in BUSI."""
    draw = ImageDraw.Draw(picture := picture.copy())
    corner = rng.uniform(0.2, 0.5, 2) * picture.size
    x0, y0, x1, y1 = bounding_box(mask) or (*corner, *(corner + rng.uniform(40, 120, 2)))
    arm, dotted, width = int(rng.integers(5, 9)), rng.random() < 0.5, int(rng.integers(1, 3))
    across, down = [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2)], [((x0 + x1) / 2, y0), ((x0 + x1) / 2, y1)]
    for ends, strokes in (across, [(arm, 0), (0, arm)]), (down, [(arm - 1, arm - 1), (arm - 1, 1 - arm)]):
        for x, y in np.rint(ends):
            for dx, dy in strokes:
                draw.line((x - dx, y - dy, x + dx, y + dy), 255, width)
        for x, y in np.linspace(ends[0], ends[1], int(np.ptp(ends, axis=0).max() // 6) * dotted):
            draw.point((x, y), 255)
    return picture, mask


def change_scanner(picture: Image.Image, mask: np.ndarray, rng: np.random.Generator) -> Pair:
    """Harsher than, and unlike, what training simulates: smoothing, a steep grey map, a coarse grid and a screen."""
    scale, (left, top) = rng.uniform(0.55, 0.8), rng.integers(20, 90, 2)
    size = round(picture.width * scale), round(picture.height * scale)
    smooth = picture.filter(ImageFilter.MedianFilter(5)).resize(size).filter(ImageFilter.UnsharpMask(3, 120))
    pixels = 255 * (np.asarray(smooth) / 255) ** rng.choice([0.55, 1.8]) * np.linspace(1, 0.7, size[1])[:, None]
    screen = Image.fromarray(np.pad(pixels.astype(np.uint8), ((top, 30), (left, 60))))
    ImageDraw.Draw(screen).text((4, 4), "L12-5  38Hz  3.5cm", 220)
    return screen, np.pad(np.asarray(Image.fromarray(mask).resize(size)), ((top, 30), (left, 60)))


def predictor(run: Path) -> Predictor:
    config = Config.load(run, "inference")
    model = config.build()["network"]

    def predict(pictures: Sequence[Image.Image]) -> tuple[list[Prediction], list[np.ndarray]]:
        masks: list[np.ndarray] = []
        with tempfile.TemporaryDirectory() as folder:
            cases = [Case(name="", image=Path(folder, f"{index}.png"), where="") for index in range(len(pictures))]
            for case, picture in zip(cases, pictures, strict=True):
                picture.save(case.image, compress_level=1)
            started = time.monotonic()
            predictions = predict_cases(
                config, model, cases, sink=lambda _, __, maps: masks.append(maps["mask"] > 0), progress=lambda *_: None
            )
        print(f"({(time.monotonic() - started) / len(cases):.2f} s a scan on {torch.get_num_threads()} threads)")
        return predictions, masks

    return predict


def foreign_pictures(data: Path) -> dict[str, list[Image.Image]]:
    def sample(name: str) -> list[Image.Image]:
        return [Image.open(data / name / row["image"]) for row in read_rows(data / name / "cases.csv")[::6]]

    names = ("astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "grass", "moon")
    return {
        "salivary glands": sample("harmonicss"),
        "brain MR": sample("brain_t1"),
        "photographs": [Image.fromarray(getattr(photographs, name)()) for name in names],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=("calipers", "scanner", "foreign"))
    options = parser.parse_args()
    predict, rng = predictor(options.run), np.random.default_rng(0)
    fold = read_json(options.run / "metrics.json")["folds"][0]
    scans = [(c, load_image(c.image)) for c in read_cohort(options.data / "busi").cases if c.fold == fold]
    pairs = [(Image.fromarray(scan.display()[0]), reference_mask(case, scan)) for case, scan in scans]
    if "calipers" in options.parts:
        # A scanner's logo in a corner is no caliper.
        clean = [pair for pair in pairs if not find_marks(np.asarray(pair[0])[None])[30:-30, 30:-30].any()]
        before, after = (
            predict([picture for picture, _ in scans])[0]
            for scans in (clean, [add_calipers(*pair, rng) for pair in clean])
        )
        changes = [(a.predicted, b.predicted) for a, b in zip(before, after, strict=True) if a.predicted != b.predicted]
        shift = np.ptp(np.array([[p.probabilities for p in side] for side in (before, after)]), axis=0).max(1).mean()
        print(f"Calipers changed {len(changes)} of {len(clean)} calls {changes}, and probabilities by {shift:.3f}.")
    if "scanner" in options.parts:
        from sklearn.metrics import roc_auc_score

        altered = [change_scanner(*pair, rng) for pair in pairs]
        predictions, masks = predict([picture for picture, _ in altered])
        lesions = [index for index, (_, mask) in enumerate(altered) if mask.any()]
        cancer = np.array([scans[index][0].label == "malignant" for index in lesions])
        benign, malignant, _ = np.array([predictions[index].probabilities for index in lesions]).T
        dropped = np.array([predictions[index].predicted == "normal" for index in lesions])
        print(
            f"Another scanner: Dice {np.mean([dice(masks[index], altered[index][1]) for index in lesions]):.3f}, "
            f"AUC {roc_auc_score(cancer, malignant / (malignant + benign)):.3f}, {dropped.sum()} of {len(lesions)} "
            f"lesions and {dropped[cancer].sum()} of {cancer.sum()} cancers called normal, "
            f"{sum(bool(p.unfamiliar) for p in predictions)} of {len(predictions)} flagged."
        )
    for name, pictures in foreign_pictures(options.data).items() if "foreign" in options.parts else ():
        predictions, _ = predict(pictures)
        flagged, normal = (
            sum(bool(p.unfamiliar) for p in predictions),
            sum(p.predicted == "normal" for p in predictions),
        )
        print(f"{name}: {flagged} of {len(pictures)} flagged, {normal} called normal")


if __name__ == "__main__":
    main()
