"""Draw docs/simulated.png from the held-out overlays of a run on simulated scans: draw_readme_picture.py WORK"""

import csv
import sys
from pathlib import Path

from PIL import Image

from sonocad.bundle import Config, locate_bundle
from sonocad.workflows.train import train

_WIDTH, _GAP = 360, 8


def main(run: Path) -> None:
    simulated = {"target": "lesion", "patients": 45, "images_per_patient": 1, "normals": True, "shape": [270, _WIDTH]}
    settings = {"output_dir": run, "simulated": simulated}
    train(Config.load(locate_bundle("generalist"), "train", overrides=settings))
    with (run / "predictions.csv").open(encoding="utf-8-sig", newline="") as stream:
        last = {row["label"]: row["case"] for row in csv.DictReader(stream)}
    overlays = [Image.open(run / "overlays" / f"{last[label]}.png") for label in ("benign", "malignant", "normal")]
    height = max(overlay.height for overlay in overlays)
    picture = Image.new("RGB", (3 * _WIDTH + 2 * _GAP, height))
    for index, overlay in enumerate(overlays):
        # The right half is the heat map.
        picture.paste(overlay.crop((0, 0, _WIDTH, height)), (index * (_WIDTH + _GAP), 0))
    picture.save(Path(__file__).resolve().parents[1] / "docs" / "simulated.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
