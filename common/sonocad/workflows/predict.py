"""Predicting new scans."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sonocad.bundle import Config
from sonocad.cohort import read_inputs
from sonocad.cohort.case import number_cases
from sonocad.errors import Refusal
from sonocad.files import write_json
from sonocad.inference import predict_cases
from sonocad.progress import progress
from sonocad.report import CaseFiles, write_predictions
from sonocad.workflows.output_folder import OutputFolder
from sonocad.workflows.record import base_record, recorded_options
from sonocad.workflows.regions import find_regions, unsuitable_inputs
from sonocad.workflows.results import log_failures

logger = logging.getLogger(__name__)


def predict(config: Config, inputs: Sequence[Path] = ()) -> int:
    """Run an inference config on images, folders and tables (default: `dataset_dir`). Returns how many failed."""
    path = Path(config["output_dir"] or config.root / "eval" / "predictions")
    output = OutputFolder(path, "results", overwrite=config["overwrite"] is True)
    inputs = inputs or ([Path(config["dataset_dir"])] if config["dataset_dir"] else [])
    problems = [*config.problems, *output.problems()]
    if config.problems:
        raise Refusal(problems)
    model = config.build()["network"]
    if not inputs:
        problems.append("No scans were named. Give an image, a folder or a table with --dataset_dir.")
    if problems:
        raise Refusal(problems)
    # Rows that training dropped or filtered out are still scans to predict.
    usual = replace(recorded_options(config.root), drop=(), where={})
    cases = read_inputs(inputs, config.data_options(), usual=usual, ignore=output.own_folders)
    number_cases(cases)
    find_regions(cases, config.region)
    if problems := output.threats_to(cases) + unsuitable_inputs(config, model, cases):
        raise Refusal(problems)
    with output.claim(), progress() as report:
        output.clear_work()
        sink = CaseFiles(output.staging, model.task, score=False)
        predictions = predict_cases(config, model, cases, sink=sink, report=report)
        write_predictions(output.staging / "predictions.csv", cases, predictions, model=model)
        simulated = model.task.simulated or all(case.simulated for case in cases)
        record = {"positive": model.task.positive, "threshold": float(model.decision.threshold)}
        write_json(output.staging / output.record, record | base_record(only_simulated=simulated))
        output.publish()
    output.finish()
    if model.task.simulated:
        logger.info("This model was trained on simulated scans. Its predictions say nothing about real patients.")
    if unfamiliar := sum(bool(prediction.unfamiliar) for prediction in predictions):
        logger.warning("%d images are unlike the training scans; see `unfamiliar` in predictions.csv.", unfamiliar)
    logger.info("Predictions for %d images: %s", len(cases), path / "predictions.csv")
    return log_failures(cases, predictions)
