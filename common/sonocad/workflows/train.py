"""Training: each fold in turn, then the final model, then the run's files."""

import json
import logging
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sonocad.bundle import Config
from sonocad.bundle.config import MODEL_SETTINGS
from sonocad.bundle.weights import FORMAT, RECORD, WEIGHTS, save_tensors
from sonocad.cohort import Split, simulate_cohort
from sonocad.errors import Refusal, SonocadError
from sonocad.evaluation.diagnosis import Scored
from sonocad.evaluation.scoring import diagnosed
from sonocad.files import read_json, write_json
from sonocad.inference import Prediction, predict_cases
from sonocad.networks import Model
from sonocad.progress import Report, part, progress
from sonocad.report import CaseFiles
from sonocad.training import Fit, fit_model
from sonocad.workflows.examine import audit_facts
from sonocad.workflows.output_folder import OutputFolder
from sonocad.workflows.plan import Plan, make_plan
from sonocad.workflows.record import base_record, bundle_name, data_fingerprint, export_bundle, user_settings
from sonocad.workflows.results import describe_cases, log_results, write_results
from sonocad.workflows.trained_on import TrainedOn

logger = logging.getLogger(__name__)

_FINAL = "final"
_COPIES = "from the training side of a fold that tests a copy"


def train(config: Config) -> int:
    """Run a training config, or resume it. No input may fail, so the count of failures is always 0."""
    path = Path(config["output_dir"] or config.root)
    in_place = path.resolve() == config.root.resolve() and (path / "configs" / "train.json").is_file()
    output = OutputFolder(path, "run", overwrite=config["overwrite"] is True, in_place=in_place)
    problems = [*config.problems, *output.problems()]
    plan = make_plan(config, Path(config["dataset_dir"]), problems) if config["dataset_dir"] is not None else None
    if problems := problems + (output.threats_to(plan.cohort.cases) if plan else []):
        raise Refusal(problems)
    with output.claim():
        if plan is None:
            logger.info("No data was named, so this run trains on simulated scans.")
            plan = make_plan(config, simulate_cohort(path / "simulated", **config["simulated"]), [])
        _resume_or_clear(plan, output)
        _Run(plan, output).train()
    output.finish()
    return 0


def _resume_or_clear(plan: Plan, output: OutputFolder) -> None:
    file = output.work / "job.json"
    identity = json.loads(json.dumps(plan.identity))
    if file.is_file():
        earlier = read_json(file)
        changed = [key for key in identity | earlier["identity"] if identity.get(key) != earlier["identity"].get(key)]
        if not changed:
            logger.info("Resuming the interrupted run in %s.", output.path)
            # MONAI does not write its cache atomically.
            shutil.rmtree(output.work / "cache", ignore_errors=True)
            return
        if not (output.overwrite or earlier["only_simulated"]):
            raise Refusal(
                f"{output.path} holds an interrupted run that differs in: {', '.join(changed)}. "
                "Give its own command again to resume it, or add --overwrite to start afresh."
            )
    output.clear_work()
    write_json(file, {"identity": identity, "only_simulated": plan.only_simulated})


class _Run:
    """Each model leaves a checkpoint and, once done, a file of results, so any of them can be picked up."""

    def __init__(self, plan: Plan, output: OutputFolder) -> None:
        self.plan = plan
        self.config = plan.config
        self.output = output
        self.splits = {f"fold {fold}": split for fold, split in plan.splits.items()}
        if plan.refit:
            self.splits[_FINAL] = Split(train=plan.cohort.cases)
        self.kept = _FINAL if plan.refit else next(iter(self.splits))

    def train(self) -> None:
        logger.info("Training %s on %s.", bundle_name(self.config), describe_cases(self.plan.cohort.cases))
        for reason, count in self.plan.cohort.left_out.items():
            logger.info("Left out: %d rows %s.", count, reason)
        first, *later = (len(split.train) for split in self.splits.values())
        # The first model may fill caches for the others, which the time left has to allow for.
        shares = np.cumsum([0, first * self.config.extension.get("first_model_cost", 1), *later])
        with progress() as report:
            results = {
                name: self._results(
                    name, part(report, shares[index] / shares[-1], shares[index + 1] / shares[-1], name)
                )
                for index, name in enumerate(self.splits)
            }
        found = {
            case.code: Prediction(**prediction)
            for name, split in self.splits.items()
            for case, prediction in zip(split.test, results[name]["predictions"], strict=True)
        }
        pairs = [(case, found[case.code]) for case in self.plan.cohort.cases if case.code in found]
        model = Fit.load(self.config, self._file(self.kept, ".pt")).model
        if self.plan.refit:
            self._calibrate(model, diagnosed(pairs))
        metrics = self._write(model, pairs, results)
        self.output.publish()
        log_results(metrics, self.output.path)

    def _file(self, name: str, suffix: str) -> Path:
        return self.output.work / f"{name.replace(' ', '-')}{suffix}"

    def _results(self, name: str, report: Report) -> dict[str, Any]:
        if not self._file(name, ".json").is_file():
            started, split = time.monotonic(), self.splits[name]
            fit = fit_model(
                self.config,
                split,
                self.plan.task_of(split),
                earlier=self.plan.start.model if self.plan.start else None,
                checkpoint=self._file(name, ".pt"),
                cache_dir=self.output.work / "cache",
                report=part(report, 0, 0.96),
            )
            # Test cases go through the inference config, exactly as new scans will.
            inference = Config.load(self.config.folder, "inference")
            inference = inference.updated(
                self.config.model_settings(fit.model.fitted_sizes()) | {"device": self.config["device"]}
            )
            sink = CaseFiles(self.output.staging, fit.model.task, score=True, region=self.config.region)
            predictions = predict_cases(inference, fit.model, split.test, sink=sink, report=part(report, 0.96, 1))
            if errors := [prediction.error for prediction in predictions if prediction.failed]:
                raise SonocadError(f"{errors[0]} Then give the same command again.")
            results = {"predictions": list(map(asdict, predictions)), "history": fit.history, "choices": fit.choices}
            write_json(self._file(name, ".json"), results | {"seconds": round(time.monotonic() - started)})
            if name != self.kept:
                self._file(name, ".pt").unlink()
        return read_json(self._file(name, ".json"))

    def _calibrate(self, model: Model, scored: Scored) -> None:
        if scored:
            logits = np.array([prediction.logits for _, prediction in scored])
            labels = np.array([model.task.classes.index(case.label or "") for case, _ in scored])
            model.decision.fit(logits, labels, task=model.task, threshold=self.config["threshold"])

    def _write(self, model: Model, pairs: Scored, results: dict[str, Any]) -> dict[str, Any]:
        plan, folder, settings = self.plan, self.output.staging, user_settings(self.config)
        copies = sum(split.copies_left_out for split in plan.splits.values())
        facts: dict[str, Any] = audit_facts(plan.audit) | {
            "design": self._design(len(pairs)),
            "folds": list(plan.splits),
            "separation": f"No {'patient or ' * plan.cohort.patient_level}group of duplicates was split between folds.",
            "left_out": plan.cohort.left_out | ({_COPIES: copies} if copies else {}),
            "history": {name: result["history"] for name, result in results.items()},
            "choices": {name: result["choices"] for name, result in results.items() if result["choices"]},
        }
        if plan.start and plan.start.trained_on is None:
            facts["cautions"] += [
                "The earlier model came without its record of training cases, so it may have seen these."
            ]
        metrics = write_results(
            folder,
            self.config,
            plan.cohort,
            pairs,
            model=model,
            title="training report",
            settings=settings,
            seconds=sum(result["seconds"] for name, result in results.items() if name != _FINAL),
            facts=facts,
        )
        if self.output.in_place:
            write_json(folder / MODEL_SETTINGS, self.config.model_settings(model.fitted_sizes()))
        else:
            export_bundle(self.config, model, metrics, folder)
        kept, device = self.splits[self.kept], next(model.buffers()).device.type
        inherited = (plan.start and plan.start.trained_on) or TrainedOn()
        inherited.plus([*kept.train, *kept.validation], plan.audit.signatures).write(folder)
        save_tensors(folder / WEIGHTS, model.cpu().state_dict())
        record = {
            "format": FORMAT,
            "bundle": bundle_name(self.config),
            "task": asdict(model.task),
            "outputs": sorted(model.outputs),
            "model": self.kept,
            "seed": self.config["seed"],
            "settings": settings,
            "data_fingerprint": data_fingerprint(plan.cohort.cases),
            "job_digest": plan.digest,
            "started_from": plan.start and plan.start.digest,
            "device": device,
            "seconds": {name: result["seconds"] for name, result in results.items()},
        }
        write_json(folder / RECORD, record | base_record(only_simulated=plan.only_simulated))
        return metrics

    def _design(self, tested: int) -> str:
        plan = self.plan
        folds = len({case.fold for case in plan.cohort.cases})
        unit = "by patient" if plan.cohort.patient_level else "by image, with duplicates kept together"
        parts = f"at {self.config['test_from']}" if self.config["test_from"] else f"into {folds} folds"
        parts += f", one for each {self.config['hold_out']}," if self.config["hold_out"] else ""
        design = f"The cohort of {describe_cases(plan.cohort.cases)} was split {parts} {unit}. "
        if self.config["test_from"]:
            design += f"The saved model learnt from the earlier scans, and was tested on the {tested} later ones."
        elif plan.refit:
            design += "Each image was predicted by a model that had not seen its fold. "
            design += "The saved model was then fitted on all images; only new data can test it."
        else:
            design += f"The figures cover the {tested} images of fold {', '.join(map(str, plan.splits))}, "
            design += f"each predicted by a model that had not seen its fold. The saved model is that of {self.kept}."
        if plan.start:
            simulated = ", trained on simulated scans" if plan.start.model.task.simulated else ""
            design += f" Training started from an earlier model{simulated}."
        return design
