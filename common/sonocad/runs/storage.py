"""Storing a trained model as a run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from sonocad.bundle import Config
from sonocad.bundle.run_format import FORMAT, RECORD
from sonocad.bundle.stored import MODEL_SETTINGS
from sonocad.bundle.weights import WEIGHTS, save_tensors
from sonocad.files import write_json
from sonocad.networks import Model
from sonocad.runs.card import method_name
from sonocad.runs.output_folder import OutputFolder
from sonocad.runs.record import export_bundle, user_settings


def store_model(
    output: OutputFolder, config: Config, model: Model, *, metrics: Mapping[str, Any], facts: Mapping[str, Any]
) -> None:
    """Write the configs, the weights and run.json into the staging folder. `facts` are added to run.json."""
    folder = output.staging
    if output.in_place:
        write_json(folder / MODEL_SETTINGS, config.model_settings(model.fitted_sizes()))
    else:
        export_bundle(config, model, metrics, folder, origins=facts["origins"])
    record = {
        "format": FORMAT,
        "bundle": method_name(config),
        "task": asdict(model.task),
        "outputs": sorted(model.outputs),
        "seed": config["seed"],
        "settings": user_settings(config),
        "device": next(model.buffers()).device.type,
    }
    save_tensors(folder / WEIGHTS, model.cpu().state_dict())
    write_json(folder / RECORD, record | dict(facts))
