"""A simulated cohort, for the demo and for tests. Its files are marked, so whatever comes from them says so."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sonocad.cohort.inspection import bounding_box
from sonocad.cohort.reader import TABLE_NAME
from sonocad.cohort.simulation.phantom import Phantom, Target, simulate_scan
from sonocad.images import write_mask

CLASSES: dict[Target, tuple[str, str]] = {"gland": ("healthy", "sjogren"), "lesion": ("benign", "malignant")}
_SCANNERS = {"simulated-a": (0.0, 1.1), "simulated-b": (-3.0, 1.5)}  # gain in dB, beam width


def simulate_cohort(
    folder: Path,
    *,
    target: Target = "lesion",
    patients: int = 60,
    images_per_patient: int = 3,
    normals: bool = False,
    shape: tuple[int, int] = (192, 256),
    seed: int = 0,
) -> Path:
    """Write scans, masks and a table into `folder`, and give the table's path.

    Args:
        target: outline and diagnose whole glands, or a lesion inside one.
        normals: add a third class, `normal`, whose scans have no lesion.
        seed: cohorts with different seeds share no image and no patient.
    """
    (folder / "images").mkdir(parents=True, exist_ok=True)
    classes = CLASSES[target] + (("normal",) if normals and target == "lesion" else ())
    marker = PngInfo()
    marker.add_text("sonocad", "simulated")
    rows = []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        kind = number % len(classes)
        site = list(_SCANNERS)[number // len(classes) % len(_SCANNERS)]
        gain, beam = _SCANNERS[site]
        phantom = Phantom(
            target=target,
            severity=(rng.uniform(0, 0.3), rng.uniform(0.55, 1), None)[kind],
            gain_db=gain + rng.normal(0, 1.5),
            beam_width=beam,
        )
        patient = f"simulated-{seed}-{number:03d}"
        scanned = date(2020, 1, 1) + timedelta(days=int(rng.integers(1000)))
        for view in range(images_per_patient):
            image, mask = simulate_scan(phantom, shape, rng)
            name = f"images/{patient}-{view}"
            Image.fromarray(image).save(folder / f"{name}.png", pnginfo=marker)
            write_mask(folder / f"{name}_mask.png", mask, simulated=True)
            rows.append(
                {
                    "image": f"{name}.png",
                    "mask": f"{name}_mask.png",
                    "label": classes[kind],
                    "patient": patient,
                    "roi": _loose_box(mask, rng),
                    "spacing_mm": round(35 / shape[0], 4),
                    "site": site,
                    "date": scanned.isoformat(),
                }
            )
    with (folder / TABLE_NAME).open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return folder / TABLE_NAME


def _loose_box(mask: np.ndarray, rng: np.random.Generator) -> str:
    """A region as a user would drag it around the target."""
    if (box := bounding_box(mask)) is None:
        return ""
    margins = rng.uniform(0.1, 0.3, 4) * np.tile(np.subtract(box[2:], box[:2]), 2) * (-1, -1, 1, 1)
    return " ".join(str(int(edge)) for edge in np.clip(box + margins, 0, np.tile(mask.shape[::-1], 2)))
