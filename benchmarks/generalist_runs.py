"""The runs on public data behind the generalist's figures and the ready models. Each is made once, in WORK."""

import csv
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sonocad.files import read_json, write_json


def sonocad(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "sonocad", *arguments], check=True)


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
    """The figures per image, and the share of cancers called normal where there are such classes."""
    metrics = read_json(folder / "metrics.json")
    found = metrics["per_image"]["figures"] | metrics.get("outlines", {}).get("figures", {})
    if {"malignant", "normal"} <= set(classes := metrics["classes"]):
        cancers = metrics["per_image"]["confusion"][classes.index("malignant")]
        found["cancers_called_normal"] = {"value": cancers[classes.index("normal")] / sum(cancers), "n": sum(cancers)}
    return found


def show(figure: dict[str, Any]) -> str:
    interval = f" ({figure['low']:.3f} to {figure['high']:.3f})" if "low" in figure else ""
    return f"{figure['value']:.3f}{interval}"


@dataclass(frozen=True)
class Runs:
    data: Path
    """Holds busi, breast_usg and harmonicss, each with a cases.csv."""
    work: Path

    def busi(self) -> Path:
        """With a cache of its own, which starts empty, so that its time counts the features."""
        return self._train("busi", self.data / "busi", f"--set=feature_cache={self.work / 'busi-features'}")

    def breast_external(self) -> Path:
        if not (folder := self.work / "breast_usg").joinpath("results.json").is_file():
            sonocad("evaluate", self.busi(), self.data / "breast_usg", "-o", folder)
        return folder

    def harmonicss(self, label: str) -> Path:
        return self._train(label, self.data / "harmonicss", f"--label={label}")

    def harmonicss_by_centre(self, label: str) -> Path:
        """Each centre is a fold."""
        folder = self.data.absolute() / "harmonicss"
        rows = read_rows(folder / "cases.csv")
        sites = sorted({row["site"] for row in rows})
        rows = [row | {"image": str(folder / row["image"]), "fold": str(sites.index(row["site"]))} for row in rows]
        table, folds = write_rows(self.work / "centres.csv", rows), ",".join(map(str, range(len(sites))))
        return self._train(f"{label}-by-centre", table, f"--label={label}", f"--folds={folds}")

    def _train(self, name: str, data: Path, *options: str) -> Path:
        if not (run := self.work / name).joinpath("run.json").is_file():
            started = time.monotonic()
            sonocad("train", "generalist", data, "-o", run, *options)
            write_json(self.work / f"{name}-time.json", {"seconds": time.monotonic() - started})
        return run
