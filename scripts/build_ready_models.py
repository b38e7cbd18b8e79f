"""Rebuild the ready models and their cards.

    python scripts/build_ready_models.py ../shared/data WORK_DIR

It shares WORK_DIR with benchmark_generalist.py, and trains only what is not there yet.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from generalist_runs import Runs, figures, show
from sonocad.bundle.locate import READY
from sonocad.files import read_json, write_json
from sonocad.integrations.packs.figures import public_metrics
from sonocad.runs.trained_on import TrainedOn

_FILES = ("LICENSE", "run.json", "docs/methods.jinja", "models/model.pt")
_CONFIGS = ("train.json", "multi_gpu_train.json", "inference.json", "evaluate.json", "metadata.json", "logging.conf")
_NAMES = {
    "lesion_dice": "Lesion Dice",
    "auc": "AUC, malignant against benign",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "cancers_called_normal": "Cancers called normal",
    "marked_without_lesion": "Normal scans given a mask",
    "quadratic_kappa": "Quadratic kappa",
    "accuracy": "Accuracy",
}

_SHARED = """\
## Method and licence

This is sonocad's `generalist` bundle with default settings, fitted to all the training scans. Its heads are under
Apache-2.0, within the terms of the data above. They hold principal components and cluster centres of the scans'
features, and no image. The backbone, DINOv2 ViT-S/14 by Meta AI (Apache-2.0), is downloaded on first use.
"""

BREAST = """\
# breast-lesion

Outlines lesions in B-mode breast ultrasound, and calls a scan benign, malignant or normal.
It is research software, not a medical device: base no one's care on it.

```sh
sonocad predict breast-lesion scan.dcm -o OUT
```

## Data

Trained on BUSI alone: 780 scans from one hospital, by Al-Dhabyani et al. 2020, doi:10.1016/j.dib.2019.104863. Its
authors ask to be cited, and we found no licence: ask them before any commercial use. Folds follow the duplicate
groups of Pawłowska et al. 2023, doi:10.17632/k8t3gnx9h6.1.

Tested on BrEaST: 256 scans from other hospitals, by Pawłowska et al. 2024, doi:10.1038/s41597-024-02984-z, CC BY 4.0.

## Figures

{table}

Brackets hold 95% intervals. The BUSI column is from the five folds' models, and the BrEaST column from this one.

## Limits

- BUSI names no patients, so one woman's scans may lie in several folds, and four of its folds guided the design.
  Expect the BrEaST figures, not the BUSI ones. BrEaST was scored once, but an earlier prototype's scores on it
  shaped the design's aims.
- A scan flagged `unfamiliar` is never called normal, and always gets an outline. Most scans from other scanners
  are flagged, so there the model cannot rule out a lesion.
- Probabilities and the threshold are calibrated to BUSI, where a third of the lesions are malignant.
- BrEaST has four normal scans, which is too few to measure false alarms.

"""

SJOGREN = """\
# sjogren-grade

Gives the De Vita grade, 0 to 3, of a parotid or submandibular gland in B-mode ultrasound, with a heat map.
It is research software, not a medical device: base no one's care on it.

```sh
sonocad predict sjogren-grade scan.dcm -o OUT
```

## Data

Trained on the HarmonicSS benchmark: 225 scans from four European centres, by Zabotti et al.,
doi:10.3389/fmed.2020.581248. It is published as a benchmark, and we found no licence: ask its authors before any
commercial use.

## Figures

{table}

Brackets hold 95% intervals. Both columns are from models that had not seen the scans that they graded. This model
was then fitted to all scans, and has met no external test.

## Limits

- HarmonicSS names no patients. Folds keep together scans of equal centre, sex, age and disease duration, and four
  of them guided the design. At a new centre, expect the second column.
- It grades a gland's appearance. It does not diagnose Sjögren syndrome, and it draws no outline.
- Grade 1 has only 28 training scans.
- Most scans from other scanners are flagged `unfamiliar`. They get at most a probability of 0.65 for grade 0.

"""


def table(columns: dict[str, Path]) -> str:
    found = [figures(folder) for folder in columns.values()]
    rows = [["", *columns], ["---"] * (1 + len(columns))]
    rows += [[text, *(show(each[name]) for each in found)] for name, text in _NAMES.items() if name in found[0]]
    metrics = [read_json(folder / "metrics.json") for folder in columns.values()]
    rows.append(["Flagged as unfamiliar", *(f"{each['unfamiliar']} of {each['images']}" for each in metrics)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def ship(name: str, run: Path, card: str, **metadata: Any) -> None:
    """Copy a run without its scans, masks and tables."""
    shutil.rmtree(folder := READY / name, ignore_errors=True)
    for file in *_FILES, *(f"configs/{config}" for config in _CONFIGS):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / file, folder / file)
    write_json(folder / "configs/metadata.json", read_json(run / "configs/metadata.json") | {"name": name} | metadata)
    # The public sets' group names are no patients, and would only collide with users' identifiers.
    replace(TrainedOn.read(run) or TrainedOn(), patients=frozenset()).write(folder)
    metrics = {key: value for key, value in read_json(run / "metrics.json").items() if key != "per_patient"}
    design = "Five-fold cross-validation on the training scans, beside a baseline:"
    ours = {"design": design, "patients": None, "grouped_by": "group"}
    write_json(folder / "metrics.json", public_metrics(metrics | ours, {}))
    (folder / "docs" / "README.md").write_text(card + _SHARED, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    runs = Runs(options.data, options.work)
    ship(
        "breast-lesion",
        runs.busi(),
        BREAST.format(table=table({"BUSI, five folds": runs.busi(), "BrEaST": runs.breast_external()})),
        task="Outline a breast lesion in ultrasound, and call it benign or malignant",
        data_source="BUSI: Al-Dhabyani et al. 2020, doi:10.1016/j.dib.2019.104863",
    )
    columns = {"Five folds": runs.harmonicss("devita"), "Each centre held out": runs.harmonicss_by_centre("devita")}
    ship(
        "sjogren-grade",
        runs.harmonicss("devita"),
        SJOGREN.format(table=table(columns)),
        task="Give the De Vita grade of a salivary gland in ultrasound",
        data_source="HarmonicSS: Zabotti et al., doi:10.3389/fmed.2020.581248",
    )


if __name__ == "__main__":
    main()
