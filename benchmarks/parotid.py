"""The parotid_mri bundle on stand-in data, with each of its parts taken out in turn.

python benchmarks/parotid.py DATA WORK

DATA holds brain_t1 and mr_volume. Runs that are already in WORK are kept.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.bundle import Config, locate_bundle
from sonocad.cohort.inspection import bounding_box
from sonocad.csv_file import write_csv
from sonocad.evaluation.scoring import image_figures, named_figures
from sonocad.images import load_volume
from sonocad.report import wording
from sonocad.runs.scores import Scores
from sonocad.transforms.window import widen
from sonocad.workflows.compare import compare
from sonocad.workflows.evaluate import evaluate
from sonocad.workflows.train import train

VARIANTS: dict[str, dict[str, Any]] = {
    "default": {"folds": "all"},
    "logistic": {"classifier": "logistic"},
    "no-bm3d": {"denoise": False},
    "sigma-8": {"sigma": 8},
    "ellipse": {"contour": {"evolve": False}},
}


def show(folder: Path, fold: int | None = None) -> None:
    scores = Scores.read(folder)
    pairs = [(case, found) for case, found in scores.pairs if fold in (None, case.fold)]
    for name, figure in named_figures(image_figures(pairs, scores.task)).items():
        print(folder.name, "" if fold is None else f"fold {fold}", name, wording.number(figure["value"]), end=" ")
        print(f"({wording.interval(figure)}) baseline {wording.number(figure['baseline'])}", flush=True)


def volume_table(folder: Path, path: Path) -> Path:
    """The `roi` is the box of the mask's largest slice, widened by 30% on each side."""
    image, label = (folder.absolute() / f"brain1_{name}.nrrd" for name in ("image", "label"))
    mask = load_volume(label).pixels[0] > 0
    frame = int(np.argmax(mask.sum((1, 2))))
    roi = widen(bounding_box(mask[frame]) or (), mask.shape[1:], margin=(0.3, 0.3))
    write_csv(path, [["image", "mask", "frame", "roi"], [image, label, frame, " ".join(map(str, roi))]])
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    data, work = vars(parser.parse_args()).values()
    shared = {"dataset_dir": data / "brain_t1", "positive": "glioma", "folds": [0, 1, 2, 3, 4]}
    for name, changes in VARIANTS.items():
        if not (work / name / "run.json").is_file():
            overrides = shared | changes | {"output_dir": work / name}
            train(Config.load(locate_bundle("parotid_mri"), "train", overrides=overrides))
        show(work / name)
    show(work / "default", fold=0)
    print("seconds for five folds:", Scores.read(work / "default").facts["seconds"])
    compare([work / name for name in VARIANTS], work / "comparison", overwrite=True)
    table = volume_table(data / "mr_volume", work / "volume.csv")
    overrides = {"dataset_dir": table, "output_dir": work / "volume", "overwrite": True}
    evaluate(Config.load(work / "default", "evaluate", overrides=overrides))
    show(work / "volume")


if __name__ == "__main__":
    main()
