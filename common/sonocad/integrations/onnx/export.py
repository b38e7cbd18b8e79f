"""A model's networks as ONNX files, with a manifest of all that stays outside them."""

import io
import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sonocad import __version__
from sonocad.bundle import Config
from sonocad.cohort.simulation.phantom import Phantom, simulate_scan
from sonocad.errors import Refusal
from sonocad.files import atomic_entries, read_json, write_json
from sonocad.integrations.public_settings import public_settings
from sonocad.networks import Model
from sonocad.networks.export import Network, Traceable, tracing
from sonocad.onnx_runtime import open_session
from sonocad.runs.record import bundle_name
from sonocad.transforms.network_input import resize, standardise

logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"
OPSET = 17
TOLERANCE = 1e-3
"""The largest difference allowed, as a share of an output's largest value. Values below 1 count as 1."""

_CALIBRATION = "probabilities = softmax(scale * logits + bias), with the values under `diagnosis`."


def export_onnx(config: Config, output: Path, *, overwrite: bool = False) -> None:
    """Write each network of an inference config's model, after checking it against PyTorch under ONNX Runtime."""
    earlier = _earlier_files(output)
    if earlier and not overwrite:
        raise Refusal(f"{output} holds an earlier export. Give another folder, or add --overwrite to replace it.")
    model: Model = config.build(device="cpu")["network"]
    networks = model.networks()
    if not networks:
        raise Refusal(
            "This model has no neural network: it is a classifier on measured features, and these cannot be "
            "measured in ONNX. Share it with `sonocad pack`."
        )
    files = {name: output / f"{name}.onnx" for name in networks}
    for file in output / MANIFEST, *files.values():
        if file.exists() and file.name not in earlier:
            raise Refusal(f"{file} was not written by `sonocad onnx`. Give another folder.")
    graphs = {name: _trace(model, network) for name, network in networks.items()}
    entries = [_entry(files[name], network, graphs[name]) for name, network in networks.items()]
    with atomic_entries(output, outdated=earlier) as new:
        write_json(new / MANIFEST, _manifest(config, model, entries))
        for name, graph in graphs.items():
            (new / files[name].name).write_bytes(graph)
    for entry in entries:
        difference = entry["difference_from_pytorch"]
        logger.info("%s: relative difference from PyTorch %.1g", output / entry["file"], difference)
    logger.info("The networks are not the whole model. %s names the steps before and after them.", output / MANIFEST)


def _earlier_files(output: Path) -> list[str]:
    """List the names of the files that an earlier export wrote into `output`."""
    manifest = read_json(output / MANIFEST) if (output / MANIFEST).is_file() else None
    if not (isinstance(manifest, dict) and "sonocad" in manifest):
        return []
    return [MANIFEST, *(Path(entry["file"]).name for entry in manifest["networks"])]


def _trace(model: Model, network: Network) -> bytes:
    free = {axis: name for axis, name in enumerate(network.shape, 1) if isinstance(name, str)}
    stream: Any = io.BytesIO()
    with tracing():
        # The tracing exporter has rules for torchvision's detection steps, and writes no source paths into the file.
        torch.onnx.export(
            Traceable(model, network),
            (network.example(),),
            stream,
            dynamo=False,
            opset_version=OPSET,
            input_names=[network.input],
            output_names=list(network.gives),
            dynamic_axes={network.input: free},
        )
    return stream.getvalue()


def _entry(file: Path, network: Network, graph: bytes) -> dict[str, Any]:
    session = open_session(graph)
    probe = _probe(network)
    with torch.no_grad():
        expected = [tensor.numpy() for tensor in _several(network.run(probe))]
    found = session.run(None, {network.input: probe.numpy()})
    difference = max(_difference(*pair) for pair in zip(found, expected, strict=True))
    if not difference <= TOLERANCE:
        raise Refusal(
            f"{file.stem} differs by {difference:.1e} between ONNX Runtime and PyTorch, so nothing was written. "
            "Upgrade torch, onnx and onnxruntime, or share the model with `sonocad pack`."
        )
    outputs = {
        port.name: {
            "shape": [side if isinstance(side, int) else "*" for side in port.shape],
            "dtype": str(values.dtype),
            "meaning": network.gives[port.name],
        }
        for port, values in zip(session.get_outputs(), found, strict=True)
    }
    takes = {"shape": [1, *network.shape], "dtype": str(probe.numpy().dtype), "meaning": network.takes}
    return {
        "file": file.name,
        "inputs": {network.input: takes},
        "outputs": outputs,
        "outside_after": list(network.then),
        "difference_from_pytorch": difference,
    }


def _probe(network: Network) -> torch.Tensor:
    """Make a test input that differs from the traced one. It is a scan, since a detector finds nothing in noise."""
    example = network.example(free=(154, 203), seed=1)
    if example.shape[:-2] != (1, 1):
        return example
    scan, _ = simulate_scan(Phantom(target="lesion", severity=0.5), (96, 128), np.random.default_rng(0))
    return standardise(resize(scan[None], example.shape[-2:]))[None]


def _several(outputs: Any) -> tuple[torch.Tensor, ...]:
    return (outputs,) if isinstance(outputs, torch.Tensor) else tuple(outputs)


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    if found.shape != expected.shape:
        return np.inf
    return float(np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1))


def _manifest(config: Config, model: Model, entries: list[dict[str, Any]]) -> dict[str, Any]:
    task, classifies = model.task, "probabilities" in model.outputs
    steps = {key: _steps(config, key) for key in ("preprocessing", "postprocessing")}
    used = json.dumps([config[key] for key in ("network_def", "preprocessing", "inferer", "postprocessing")])
    settings = {key: value for key, value in config.content.items() if f'@{key}"' in used}
    decision = {name: values.tolist() for name, values in model.decision.named_buffers()}
    return {
        "sonocad": __version__,
        "model": bundle_name(config),
        "intended_use": config.metadata.get("intended_use"),
        "simulated": task.simulated,
        "opset": OPSET,
        "axes": "Images are (batch, channel, row, column). The batch is always 1.",
        "settings": public_settings(settings),
        "outside_before": steps["preprocessing"],
        "networks": entries,
        "outside_last": [_CALIBRATION, *steps["postprocessing"]] if classifies else steps["postprocessing"],
        "diagnosis": {"classes": task.classes, "positive": task.positive, **decision} if classifies else None,
    }


def _steps(config: Config, key: str) -> list[str]:
    """Describe each transform by its name and the first paragraph of its array form's docstring."""
    steps = []
    for transform in config.build()[key].transforms:
        kind = type(transform)
        documented = getattr(sys.modules[kind.__module__], kind.__name__.removesuffix("d"), kind)
        summary = " ".join((documented.__doc__ or "").strip().partition("\n\n")[0].split())
        steps.append(f"{kind.__module__}.{kind.__name__}: {summary}")
    return steps
