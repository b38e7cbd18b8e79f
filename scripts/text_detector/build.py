"""Fine-tune PP-OCR's text detector on scans: python scripts/text_detector/build.py DATA MODELS FONTS WORK

DATA holds the public data sets named below. MODELS is the folder rapidocr/models of the wheel of RapidOCR 3.10.0.
FONTS holds the font files of Debian's fonts-liberation, fonts-freefont-ttf, fonts-terminus, fonts-unifont,
fonts-wqy-zenhei and fonts-arphic-gbsn00lp. benchmarks/blanking.py reports on other fonts, and on fold 0, which is
left out here. WORK keeps the labelled scans and the weights, so that the same command goes on after a stop.

The shipped weights had their first 800 steps with fewer small scans and dotted lines, so a rebuild differs a little.
"""

import argparse
import csv
import io
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import numpy_helper
from onnx.utils import Extractor
from PIL import Image

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

from text_examples import TEXT, UNSURE, Background, checked, example, label_own_text
from text_network import TextNetwork

from planted_names import Reader
from sonocad.onnx_runtime import open_session
from sonocad.screen.scan_area import find_scan_area
from sonocad.screen.text import MODEL

SCANS = {
    "busi": 130,
    "mmotu": 150,
    "ddti": 60,
    "bus_uclm": 60,
    "breast_usg": 40,
    "harmonicss": 30,
    "hc18": 15,
    "usgra": 15,
    "brain_t1": 30,
}
DETECTOR, RECOGNISER = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
BATCH = 12


def backgrounds(data: Path, models: Path) -> list[Background]:
    rng = np.random.default_rng(0)
    detector, reader = open_session(models / DETECTOR), Reader(models / RECOGNISER)
    found = []
    for name, count in SCANS.items():
        with (data / name / "cases.csv").open(encoding="utf-8") as stream:
            files = [row["image"] for row in csv.DictReader(stream) if row.get("fold") != "0"]
        for file in rng.choice(files, count, replace=False):
            picture = Image.open(data / name / file).convert("RGB")
            places = 8 * np.argwhere(find_scan_area(np.asarray(picture).transpose(2, 0, 1))[::8, ::8])
            found.append(checked(Background(picture, places, label_own_text(picture, detector, reader))))
    return found


def batch(scans: list[Background], fonts: list[Path], step: int) -> tuple[torch.Tensor, torch.Tensor]:
    rng = np.random.default_rng(step)
    weights = np.array([2 if scan.is_small else 1 for scan in scans])
    chosen = rng.choice(len(scans), BATCH, p=weights / weights.sum())
    examples = [example(scans[index], fonts, rng) for index in chosen]
    pictures, targets = (torch.from_numpy(np.stack(own)) for own in zip(*examples, strict=True))
    return pictures.float().contiguous(memory_format=torch.channels_last), targets[:, None]


def train(network: TextNetwork, scans: list[Background], fonts: list[Path], steps: int, checkpoint: Path) -> None:
    # The pretrained layers have their normalisation folded in, so each learns in proportion to its own weights.
    groups = [
        {"params": [weights], "lr": 3e-3 * float(weights.detach().square().mean().sqrt())}
        for weights in (*network.stem.parameters(), *network.stages.parameters())
    ]
    groups.append({"params": [*network.sides.parameters(), *network.head.parameters()], "lr": 3e-3})
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(step / 60, 1, 2 - 2 * step / steps))
    parts: tuple[Any, ...] = network, optimiser, schedule
    if checkpoint.exists():
        for part, state in zip(parts, torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    network.to(memory_format=torch.channels_last)
    losses = []
    for step in range(schedule.last_epoch + 1, steps + 1):
        pictures, targets = batch(scans, fonts, step)
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(pictures).float()
        loss = F.binary_cross_entropy_with_logits(logits, (targets == TEXT).float(), (targets != UNSURE).float())
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2)
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 100 == 0 or step == steps:
            print(f"step {step}: loss {np.mean(losses[-100:]):.4f}", flush=True)
            torch.save([part.state_dict() for part in parts], checkpoint)


def export(network: TextNetwork, path: Path) -> None:
    """Write the network with its weights in half precision. ONNX Runtime widens them once, as it opens the file."""
    torch.onnx.export(
        network.eval(),
        (torch.zeros(1, 3, 64, 64),),
        stream := io.BytesIO(),  # type: ignore[arg-type]
        input_names=["picture"],
        output_names=["logits"],
        dynamic_axes={name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in ("picture", "logits")},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(stream.getvalue())
    # PyTorch pads both sides of a convolution alike, so the stem pads by itself. ONNX can do that without a copy.
    padded = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Pad"}
    for node in model.graph.node:
        if node.input and node.input[0] in padded:
            node.input[0] = padded[node.input[0]]
            next(attribute for attribute in node.attribute if attribute.name == "pads").ints[:] = 0, 0, 1, 1
    model = Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(["picture"], ["logits"])
    del model.graph.value_info[:]
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    model.doc_string = path.with_suffix(".txt").read_text(encoding="utf-8")
    onnx.save(model, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in "data", "models", "fonts", "work":
        parser.add_argument(folder, type=Path)
    parser.add_argument("--steps", type=int, default=1300)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if not (labelled := arguments.work / "backgrounds.pickle").exists():
        labelled.write_bytes(pickle.dumps(backgrounds(arguments.data, arguments.models)))
    scans, fonts = pickle.loads(labelled.read_bytes()), sorted(arguments.fonts.iterdir())
    torch.manual_seed(0)
    network = TextNetwork(arguments.models / DETECTOR, batch(scans, fonts, 0)[0])
    train(network, scans, fonts, arguments.steps, arguments.work / "checkpoint.pt")
    export(network, MODEL)
