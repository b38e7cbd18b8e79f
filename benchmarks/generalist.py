"""The generalist's accuracy on public data, with default settings.

python benchmarks/generalist.py ../shared/data WORK_DIR [busi] [breast] [harmonicss]
"""

import argparse
import resource
from pathlib import Path

from generalist_runs import Runs, figures, read_rows, show
from sonocad.files import read_json

PARTS = ("busi", "breast", "harmonicss")
_SHOWN = (
    *("lesion_dice", "auc", "accuracy", "sensitivity", "specificity", "quadratic_kappa"),
    *("marked_without_lesion", "cancers_called_normal"),
)


def report(folder: Path) -> None:
    found, metrics = figures(folder), read_json(folder / "metrics.json")
    print(f"\n{folder.name}: {metrics['unfamiliar']} of {metrics['images']} flagged as unfamiliar")
    for name in _SHOWN:
        if name in found:
            print(f"  {name}: {show(found[name])}, n = {found[name]['n']}, baseline {found[name].get('baseline')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=PARTS)
    options = parser.parse_args()
    runs = Runs(options.data, options.work)
    if "busi" in options.parts:
        report(runs.busi())
        minutes = read_json(runs.work / "busi-time.json")["seconds"] / 60
        print(
            f"  {minutes:.1f} minutes; {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.1f} GB if run now"
        )
    if "breast" in options.parts:
        report(runs.breast_external())
    for label in ("devita", "devita0", "devita1") if "harmonicss" in options.parts else ():
        report(runs.harmonicss(label))
        report(held_out := runs.harmonicss_by_centre(label))
        rows = read_rows(held_out / "predictions.csv")
        for site, fold in sorted({(row["site"], row["fold"]) for row in read_rows(runs.work / "centres.csv")}):
            hits = [row["predicted"] == row["label"] for row in rows if row["fold"] == fold]
            print(f"  accuracy at {site}: {sum(hits) / len(hits):.3f}, n = {len(hits)}")


if __name__ == "__main__":
    main()
