"""Rebuild the ready generalists and their cards: python scripts/build_ready_models.py DATA WORK [NAME ...]

It shares WORK with benchmarks/generalist.py, and trains only what is not there yet.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmarks"))

from generalist_runs import HOSPITALS, Runs, breast_figures, figures, show
from sonocad.bundle.locate import READY
from sonocad.files import read_json, write_json
from sonocad.integrations.packs.figures import public_metrics
from sonocad.report.wording import NAMES
from sonocad.runs.trained_on import TrainedOn

CARDS = Path(__file__).with_name("ready_cards")
_FILES = ("LICENSE", "run.json", "docs/methods.jinja", "models/model.pt")
_CONFIGS = ("train.json", "multi_gpu_train.json", "inference.json", "evaluate.json", "metadata.json", "logging.conf")
_SHOWN = ("lesion_dice", "pooled_iou", "accuracy", "balanced_accuracy", "quadratic_kappa")
_METHOD = """
## Method and licence

This is sonocad's `generalist` bundle with default settings. Its heads are under Apache-2.0, within the terms of
the data above. They hold principal components and cluster centres of the scans' features, and no image. The backbone,
DINOv2 ViT-S/14 by Meta AI (Apache-2.0), is downloaded on first use. `sonocad evaluate` recognises copies of the
training scans, also after cropping, rescaling or compression. To adapt the model to your scanner, use `--start-from`.
"""


def table(columns: Mapping[str, Mapping[str, str]]) -> str:
    rows = [["", *columns], ["---"] * (1 + len(columns))]
    rows += [[name, *(column[name] for column in columns.values())] for name in next(iter(columns.values()))]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def headlines(run: Path) -> dict[str, str]:
    found = figures(run)
    return {NAMES[name]: show(found[name]) for name in _SHOWN if name in found}


def ship(
    name: str, run: Path, columns: Mapping[str, Mapping[str, str]], *, design: str, task: str, source: str
) -> None:
    """Copy a run without its scans, masks and tables."""
    folder = READY / name
    shutil.rmtree(folder, ignore_errors=True)
    for file in *_FILES, *(f"configs/{config}" for config in _CONFIGS):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / file, folder / file)
    credits = {"name": name, "task": task, "data_source": source}
    write_json(folder / "configs/metadata.json", read_json(run / "configs/metadata.json") | credits)
    # The public sets' group names are no patients, and would only collide with users' identifiers.
    replace(TrainedOn.read(run) or TrainedOn(), patients=frozenset()).write(folder)
    metrics = {key: value for key, value in read_json(run / "metrics.json").items() if key != "per_patient"}
    ours = {"design": f"{design}, beside a baseline:", "patients": None, "grouped_by": "group"}
    write_json(folder / "metrics.json", public_metrics(metrics | ours, {}))
    card = (CARDS / f"{name}.md").read_text(encoding="utf-8").format(table=table(columns))
    (folder / "docs" / "README.md").write_text(card + _METHOD, encoding="utf-8")


def breast_lesion(runs: Runs) -> None:
    columns = {}
    for site, name in HOSPITALS.items():
        found = breast_figures(runs.hospitals(), runs.cases(site))
        columns[name] = {figure: f"{value:.3f}" for figure, value in found.items()}
    ship(
        "breast-lesion",
        runs.hospitals(),
        columns,
        design="Each of three data sets held out in turn",
        task="Outline a breast lesion in ultrasound, and call it benign or malignant",
        source="BUSI: Al-Dhabyani et al. 2020, doi:10.1016/j.dib.2019.104863. BrEaST: Pawłowska et al. 2024, "
        "doi:10.1038/s41597-024-02984-z. BUS-UCLM: Vallez et al. 2025, doi:10.17632/7fvgj4jsp7.3",
    )


def thyroid_nodule(runs: Runs) -> None:
    ship(
        "thyroid-nodule",
        runs.fold_0("ddti"),
        {"Held-out cases": headlines(runs.fold_0("ddti"))},
        design="A fifth of the cases held out",
        task="Outline a thyroid nodule in ultrasound",
        source="DDTI: CIM@LAB and IDIME 2015, doi:10.1117/12.2073532",
    )


def ovarian_tumor(runs: Runs) -> None:
    ship(
        "ovarian-tumor",
        runs.fold_0("mmotu"),
        {"The makers' test set": headlines(runs.fold_0("mmotu"))},
        design="The data set's own test split",
        task="Outline an ovary or an ovarian tumour in ultrasound, and name one of eight classes",
        source="MMOTU: Zhao et al., arXiv:2207.06799",
    )


def sjogren_grade(runs: Runs) -> None:
    folds = {"Five folds": runs.harmonicss("devita"), "Each centre held out": runs.harmonicss_by_centre("devita")}
    ship(
        "sjogren-grade",
        runs.harmonicss("devita"),
        {name: headlines(run) for name, run in folds.items()},
        design="Five-fold cross-validation on the training scans",
        task="Give the De Vita grade of a salivary gland in ultrasound",
        source="HarmonicSS: Zabotti et al., doi:10.3389/fmed.2020.581248",
    )


MODELS: dict[str, Callable[[Runs], None]] = {
    build.__name__.replace("_", "-"): build for build in (breast_lesion, thyroid_nodule, ovarian_tumor, sjogren_grade)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    options = parser.parse_args()
    for name in options.names:
        MODELS[name](Runs(options.data, options.work))


if __name__ == "__main__":
    main()
