"""External validation: scoring a finished model on cases that it has never seen."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sonocad.bundle import Config
from sonocad.cohort import Cohort, read_cohort
from sonocad.cohort.labels import spell_as_model
from sonocad.cohort.structures import model_structures
from sonocad.errors import Refusal
from sonocad.files import write_json
from sonocad.inference import predict_cases
from sonocad.inference.combined import CombinedModel
from sonocad.networks import Model
from sonocad.progress import show_progress
from sonocad.report import CaseFiles
from sonocad.report.provenance import accepted_drafts
from sonocad.runs.output_folder import OutputFolder
from sonocad.runs.record import base_record, bundle_name, data_fingerprint, read_record, recorded_options
from sonocad.runs.report_data import SAVED, Analysis, ReportData
from sonocad.runs.trained_on import INCOMPLETE, TrainedOn
from sonocad.workflows.analysis import analysis_problems
from sonocad.workflows.examine import audit_facts, examine
from sonocad.workflows.regions import unsuitable_inputs
from sonocad.workflows.results import describe_answers, describe_cases, log_failures, log_results, write_results

logger = logging.getLogger(__name__)


def evaluate(config: Config) -> int:
    """Run an evaluation config on `dataset_dir`. Returns how many cases failed."""
    path = config.results_folder("evaluation")
    output = OutputFolder(path, "results", overwrite=config["overwrite"] is True)
    problems = output.problems()
    model = config.build()["network"]
    if not config["dataset_dir"]:
        raise Refusal([*problems, "No cases were named. Give a table or a folder with --dataset_dir."])
    options, usual = config.data_options(), recorded_options(config.root)
    structures = model_structures(model.task.structures, options.structures, usual.structures)
    options = replace(options, for_training=False, structures=structures)
    cohort = read_cohort(Path(config["dataset_dir"]), options, usual=usual)
    audit = examine(cohort, config.region, training=False)
    cases = cohort.cases
    problems += cohort.problems + _match_classes(cohort, model) + output.threats_to(cases, [cohort.source])
    trained, combined = read_record(config.root), CombinedModel.of(model)
    point = {key: trained.get("settings", {}).get(key) for key in ("sensitivity", "specificity")}
    analysis, of_run = Analysis.of(config.content | point), ReportData.read(config.root)
    problems += analysis_problems(analysis, cases, model.task)
    problems += combined.problems(cases) if combined else []
    problems += _merged_away(options.merge, model)
    problems += unsuitable_inputs(config, model, cases)
    trained_on = TrainedOn.read(config.root)
    if trained_on:
        problems += trained_on.problems(
            cases, model="The model", distinct_patients=config["distinct_patients"], signatures=audit.signatures
        )
    if problems:
        raise Refusal(problems)

    design = f"The saved model, with its stored calibration and threshold, was tested on {describe_cases(cases)}."
    facts: dict[str, Any] = {
        "design": design,
        "separation": _separation(trained_on, cohort, config),
        **audit_facts(audit),
    }
    facts["cautions"] += accepted_drafts(cases)
    facts["cautions"] += combined.cautions(cases) if combined else []
    if not trained_on:
        facts["cautions"] += ["The model came without its record of training cases, so it may have seen some of these."]
    elif not trained_on.complete:
        facts["cautions"] += [INCOMPLETE]
    with output.claim(), show_progress() as progress:
        output.clear_work()
        started, sink = time.monotonic(), CaseFiles(output.staging, model.task, score=True, region=config.region)
        predictions = predict_cases(config, model, cases, sink=sink, progress=progress, screen=True)
        metrics = write_results(
            output.staging,
            config,
            cohort,
            list(zip(cases, predictions, strict=True)),
            model=model,
            name=bundle_name(config),
            title="external validation",
            record=trained,
            seconds=round(time.monotonic() - started),
            facts=facts,
            analysis=analysis,
            held_out={SAVED: of_run.held_out.get(SAVED, {})} if of_run else {},
        )
        record = {"data_fingerprint": data_fingerprint(cases)} | base_record(only_simulated=metrics["simulated"])
        write_json(output.staging / output.record, record)
        output.publish()
    output.finish()
    if combined:
        logger.info("%s", describe_answers(combined, cases, predictions))
    log_results(metrics, path)
    return log_failures(cases, predictions)


def _separation(trained_on: TrainedOn | None, cohort: Cohort, config: Config) -> str:
    """What was checked of the overlap with the training cohort."""
    if trained_on is None:
        return "Overlap with the training cohort could not be checked."
    copies = "copy or near-duplicate" if trained_on.sketches else "exact copy"
    by_patient = trained_on.patients and cohort.patient_level and not config["distinct_patients"]
    patients = "No patient identifier was shared." if by_patient else "Overlap of patients was not checked."
    return f"No {copies} of a training scan was found. {patients}"


def _merged_away(merge: Mapping[str, str], model: Model) -> list[str]:
    kept = set(map(model.task.find, merge.values()))
    return [
        f"--merge {old}={new} changes only the labels, so the model's predictions of {old!r} would all be errors. "
        "Train with this --merge instead."
        for old, new in merge.items()
        if "probabilities" in model.outputs and model.task.find(old) not in {None, *kept}
    ]


def _match_classes(cohort: Cohort, model: Model) -> list[str]:
    """Spell the labels as the model does, and say what cannot be scored."""
    problems = spell_as_model(cohort.cases, model.task) if "probabilities" in model.outputs else []
    usable = [case for case in cohort.cases if not case.fault]
    if not usable:
        return problems + [f"{case.where}: {case.fault}" for case in cohort.cases]
    taught = {"probabilities": "label", "mask": "has_mask", "boxes": "target_box"}
    if not any(getattr(case, taught[output]) for case in usable for output in model.outputs):
        problems.append(
            f"{cohort.source} has nothing to score this model against. Name the column that holds the classes "
            "with --label, add masks or boxes if the model gives them, or use `sonocad predict`."
        )
    return problems
