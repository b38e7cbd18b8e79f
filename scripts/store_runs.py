"""Store a tiny run of each bundle for tests/runs/test_stored_runs.py: python scripts/store_runs.py [BUNDLE ...]

Run it for a new bundle or a new run format. Archives that are there stay as they are, since later versions have to go
on opening them.

A ResNet alone would take 45 MB. So during training each large tensor is made to repeat its first values, which
compresses to little. The models are poor for it, but their files and steps are those of real runs.
"""

import os
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import timm
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from sonocad.bundle import Config
from sonocad.bundle.locate import SHIPPED
from sonocad.bundle.run_format import FORMAT
from sonocad.cohort import simulate_cohort
from sonocad.files import atomic
from sonocad.workflows.predict import predict
from sonocad.workflows.train import train

STORE = Path(__file__).resolve().parents[1] / "tests" / "stored" / f"format-{FORMAT}"
_PERIOD = 1009
_RUNS: dict[str, list[str]] = {name: [] for name in sorted(folder.name for folder in SHIPPED.iterdir())} | {
    "gss+radiomics": ["radiomics"]
}


def repeat_values(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        if tensor.numel() > 4 * _PERIOD:
            values = tensor.data.flatten()[:_PERIOD].repeat(tensor.numel() // _PERIOD + 1)
            tensor.data.copy_(values[: tensor.numel()].view(tensor.shape))


def _untrained(name: str) -> torch.nn.Module:
    """Under ImageNet's batch-norm statistics, such weights would overflow."""
    backbone = timm.create_model(name, num_classes=0, zero_init_last=False)
    repeat_values(backbone.parameters())
    return backbone


def _ownerless(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def store(name: str, overlays: list[str], folder: Path) -> None:
    run, bundle = folder / "run", SHIPPED / name.partition("+")[0]
    config = Config.load(bundle, "train", overlays=["quick", *overlays], overrides={"output_dir": run})
    with ExitStack() as hooks:
        hooks.enter_context(
            register_optimizer_step_post_hook(
                lambda optimizer, *_: repeat_values(p for group in optimizer.param_groups for p in group["params"])
            )
        )
        # A backbone that is known by its digest is not stored, and must not change.
        if "backbone_sha256" not in config.content:
            hooks.enter_context(register_module_forward_pre_hook(lambda part, _: repeat_values(part.parameters(False))))
        hooks.enter_context(mock.patch("sonocad.networks.backbones.load_pretrained", _untrained))
        train(config)
    scans = simulate_cohort(
        folder / "scans", **config["simulated"] | {"seed": 1, "patients": 6, "images_per_patient": 1}
    )
    # Integer arithmetic differs between CPUs.
    exact = {"engine": "float32"} if "engine" in config.content else {}
    predict(Config.load(run, "inference", overrides={"output_dir": folder / "predicted"} | exact), [scans])
    for pictures in "run/simulated", "run/overlays", "run/plots", "predicted/overlays":
        shutil.rmtree(folder / pictures, ignore_errors=True)
    (run / "report.html").unlink()
    (folder / "predicted" / "gallery.html").unlink()
    for file in [*folder.rglob("*.csv"), *folder.rglob("*.json")]:
        file.write_bytes(file.read_bytes().replace(os.fsencode(folder), b"/stored"))
    with atomic(STORE / f"{name}.tar.xz") as path, tarfile.open(path, "w:xz") as archive:
        for entry in sorted(folder.iterdir()):
            archive.add(entry, entry.name, filter=_ownerless)


if __name__ == "__main__":
    STORE.mkdir(parents=True, exist_ok=True)
    # float32, so that CPUs with and without bfloat16 agree.
    with mock.patch("torch.cpu._is_avx512_bf16_supported", return_value=False):
        for chosen in sys.argv[1:] or _RUNS:
            if not (STORE / f"{chosen}.tar.xz").exists():
                with tempfile.TemporaryDirectory() as work:
                    store(chosen, _RUNS[chosen], Path(work))
