"""The runs on public data behind the generalist's figures and the ready models. Each is made once, in WORK."""

import csv
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score

from sonocad.files import read_json

HOSPITALS = {"bus_uclm": "BUS-UCLM", "breast_usg": "BrEaST", "busi": "BUSI"}
CLASSES = "normal", "benign", "malignant"


def sonocad(*arguments: str | Path) -> None:
    # Status 1 says that some scan got no answer, which the figures count.
    if subprocess.run([sys.executable, "-m", "sonocad", *arguments]).returncode not in (0, 1):
        raise SystemExit(f"sonocad {arguments[0]} failed.")


def read_rows(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_rows(table: Path, rows: list[dict[str, str]]) -> Path:
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return table


def figures(folder: Path) -> dict[str, Any]:
    metrics = read_json(folder / "metrics.json")
    return metrics.get("per_image", {}).get("figures", {}) | metrics.get("outlines", {}).get("figures", {})


def mask_pairs(folder: Path, cases: list[dict[str, str]]) -> Iterator[tuple[dict[str, str], np.ndarray, np.ndarray]]:
    """Each of `cases` that a run has predicted: its row of predictions.csv, its predicted mask and its reference."""
    references = {case["image"]: case["mask"] for case in cases}
    for row in read_rows(folder / "predictions.csv"):
        if row["image_file"] in references:
            masks = [np.asarray(Image.open(path).convert("L")) > 0 for path in references[row["image_file"]].split("|")]
            reference = np.any(masks, 0)
            yield row, np.asarray(Image.open(folder / row["mask"])) > 0 if row["mask"] else reference & False, reference


def breast_figures(folder: Path, cases: list[dict[str, str]]) -> dict[str, float]:
    """The figures on some of a run's test cases, from its predictions and masks alone."""
    rows, dice = [], []
    for row, mask, reference in mask_pairs(folder, cases):
        rows.append(row | {"marked": "1" if mask.any() else ""})
        if reference.any():
            dice.append(2 * (mask & reference).sum() / (mask.sum() + reference.sum()))
    normal, benign, malignant = ([row for row in rows if row["label"] == name] for name in CLASSES)
    scored = [row for row in benign + malignant if row["p_benign"]]
    scores = [
        float(row["p_malignant"]) / (float(row["p_malignant"]) + float(row["p_benign"]) + 1e-12) for row in scored
    ]
    shares = {
        "Lesion Dice": dice,
        "AUC, malignant against benign": [roc_auc_score([row["label"] == "malignant" for row in scored], scores)],
        "Sensitivity": [row["predicted"] == "malignant" for row in malignant],
        "Specificity over benign lesions": [row["predicted"] in ("benign", "normal") for row in benign],
        "Normal scans given a mask": [bool(row["marked"]) for row in normal],
        "Cancers called normal": [row["predicted"] == "normal" for row in malignant],
        "Given no diagnosis": [not row["predicted"] for row in rows],
    }
    return {name: float(np.mean(values)) for name, values in shares.items() if values}


def show(figure: dict[str, Any]) -> str:
    interval = f" ({figure['low']:.3f} to {figure['high']:.3f})" if "low" in figure else ""
    return f"{figure['value']:.3f}{interval}"


@dataclass(frozen=True)
class Runs:
    data: Path
    """Holds the public sets, each with a cases.csv."""
    work: Path

    def cases(self, name: str) -> list[dict[str, str]]:
        """A set's rows, with whole paths."""
        folder, rows = self.data.absolute() / name, read_rows(self.data / name / "cases.csv")
        for row in rows:
            for column in row.keys() & {"image", "mask"}:
                row[column] = "|".join(str(folder / path) for path in row[column].split("|"))
        return rows

    def busi(self) -> Path:
        return self.train("busi", self.data / "busi", "--folds=0,1,2,3,4")

    def hospitals(self, *options: str, name: str = "hospitals") -> Path:
        """The three breast sets, each held out in turn as a fold, then the model of all."""
        rows = [
            {key: row[key] for key in ("image", "mask", "label")}
            | {"patient": site + row["patient"], "fold": str(fold)}
            for fold, site in enumerate(HOSPITALS)
            for row in self.cases(site)
        ]
        return self.train(name, write_rows(self.work / "hospitals.csv", rows), *options)

    def without_bus_uclm(self) -> Path:
        return self.hospitals("--folds=0", name="without-bus_uclm")

    def fold_0(self, name: str, *options: str) -> Path:
        return self.train(name, self.data / name, "--folds=0", *options)

    def harmonicss(self, label: str) -> Path:
        return self.train(label, self.data / "harmonicss", f"--label={label}")

    def harmonicss_by_centre(self, label: str) -> Path:
        """Each centre is a fold."""
        rows = self.cases("harmonicss")
        sites = sorted({row["site"] for row in rows})
        rows = [row | {"fold": str(sites.index(row["site"]))} for row in rows]
        table, folds = write_rows(self.work / "centres.csv", rows), ",".join(map(str, range(len(sites))))
        return self.train(f"{label}-by-centre", table, f"--label={label}", f"--folds={folds}")

    def train(self, name: str, data: Path, *options: str) -> Path:
        if not (run := self.work / name).joinpath("run.json").is_file():
            sonocad("train", "generalist", data, "-o", run, *options)
        return run
