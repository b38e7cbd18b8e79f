"""The scored outputs that training and evaluation share."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from sonocad.bundle import Config
from sonocad.cohort import Case, Cohort
from sonocad.cohort.case import have_patients
from sonocad.cohort.failures import public_failure
from sonocad.evaluation import score
from sonocad.evaluation.diagnosis import Scored
from sonocad.evaluation.scoring import counted_classes
from sonocad.files import write_json
from sonocad.inference import Prediction
from sonocad.networks import Model
from sonocad.report import adaptation, wording, write_predictions, write_report
from sonocad.report.methods import Method
from sonocad.runs.scores import Scores

logger = logging.getLogger(__name__)

MOST_FAILURES_SHOWN = 10


def write_results(
    folder: Path,
    config: Config,
    cohort: Cohort,
    pairs: Scored,
    *,
    model: Model,
    name: str,
    title: str,
    record: Mapping[str, Any],
    seconds: float,
    facts: Mapping[str, Any],
) -> dict[str, Any]:
    """Write the predictions, metrics.json (the figures, and `facts` about how they were made) and the report.

    Args:
        pairs: the tested cases of `cohort`, with their predictions.
        name: of the bundle or the model.
        record: the `settings` that the model was trained with, and what it was `started_from`.
    """
    cases, predictions = [case for case, _ in pairs], [prediction for _, prediction in pairs]
    inputs = (case.inputs(region=config.region) for case in cases)
    given = sum(bool(item.get("roi") or item.get("outline")) for item in inputs)
    subgroup = config["subgroup"]
    metrics = score(cases, predictions, model.task, subgroup=subgroup, held_out=config.content.get("hold_out")) | {
        "calibrated": any(p.logits and not np.allclose(softmax(p.logits), p.probabilities or ()) for p in predictions),
        "rows": len(cohort.cases) + sum(cohort.left_out.values()),
        "left_out": cohort.left_out,
        **facts,
        "design": facts["design"] + _describe_regions(given, predictions),
    }
    counted = counted_classes(pairs, model.task)
    write_predictions(folder / "predictions.csv", cases, predictions, model=model, counted=counted)
    write_json(folder / "metrics.json", metrics)
    about = {"bundle": name, "seconds": seconds, "device": model.task_json.device.type, "regions": given}
    Scores(model.task, pairs, about | {key: metrics[key] for key in ("grouped_by", "simulated")}).write(folder)
    method = Method.of(config, model, record)
    title = f"{name}: {title}"
    write_report(
        folder,
        pairs,
        cohort=cohort.cases,
        task=model.task,
        metrics=metrics,
        title=title,
        method=method,
        subgroup=subgroup,
    )
    return metrics


def describe_cases(cases: Sequence[Case]) -> str:
    """Such as "120 images of 40 patients (benign: 80, malignant: 40; 60 with a mask)"."""
    text = f"{len(cases)} {'simulated ' if all(case.simulated for case in cases) else ''}images"
    if have_patients(cases):
        patients = {case.patient.casefold() for case in cases if case.patient and not case.fault}
        text += f" of {len(patients)} patients"
    labels = ", ".join(f"{label}: {n}" for label, n in sorted(Counter(c.label for c in cases if c.label).items()))
    return f"{text} ({labels or 'no labels'}; {sum(case.has_mask for case in cases) or 'none'} with a mask)"


def _describe_regions(given: int, predictions: Sequence[Prediction]) -> str:
    """A figure that rests on the user's regions has to say so."""
    text = f" On {given} of the tested images, the model was given a region around the target." if given else ""
    used = Counter(prediction.region for prediction in predictions if prediction.region)
    if used:
        counts = ", ".join(f"the {name} in {count}" for name, count in used.most_common())
        text += f" The diagnosis was taken from {counts} images."
    return text


def log_results(metrics: Mapping[str, Any], folder: Path) -> None:
    beside_start = adaptation.summary(metrics["adaptation"]) if "adaptation" in metrics else []
    for line in *wording.summary(metrics), *beside_start, *wording.cautions(metrics):
        logger.info("%s", line)
    if metrics["simulated"]:
        logger.info(wording.SIMULATED)
    logger.info("Report: %s", folder / "report.html")


def log_failures(cases: Sequence[Case], predictions: Sequence[Prediction]) -> int:
    errors = [(case, one.error) for case, one in zip(cases, predictions, strict=True) if one.error]
    firsts: dict[tuple[Path, str], Case] = {}  # a broken cine is named once
    for case, error in errors:
        firsts.setdefault((case.image, error), case)
    for (_, error), case in list(firsts.items())[:MOST_FAILURES_SHOWN]:
        logger.warning("%s", public_failure(case, error))
    if errors:
        logger.warning("%d of %d inputs failed; predictions.csv names their files.", len(errors), len(predictions))
    return len(errors)
