"""Kill training at random moments, and resume it: python benchmarks/kills.py [--kills 20] [--seed 0] [BUNDLE...]

Each bundle trains two folds and a final model, with tiny settings on simulated scans: once undisturbed, and once in
processes that get SIGKILL. One kill of each run comes while it publishes. Every second run replaces a finished model.
After each kill the folder must open as one whole model or as none yet. In the end it must equal the undisturbed run.
"""

import argparse
import io
import json
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from sonocad.bundle import locate_bundle, open_model
from sonocad.cli import app
from sonocad.cohort import simulate_cohort
from sonocad.errors import Refusal
from sonocad.files import file_digest
from sonocad.networks.pretrained import weights_digest
from sonocad.runs.output_folder import OutputFolder
from sonocad.training import Fit

FORK = multiprocessing.get_context("fork")
TINY = {
    "gss": "epochs=4 image_size=32 filters=2 val_interval=1",
    "generalist": "blocks=[0] scan_size=56 crop_size=56 width=8 least_steps=2 batch_size=4",
    "breast": "epochs=2 checkpoint_every=1 image_size=32 batch_size=4",
    "salivary_tumor": "image_size=32 head_epochs=2 batch_size=4",
    "synovitis": "image_size=[32,48] detector_epochs=3 scales=[1] epochs=1 batch_size=64",
    "parotid_mri": "epochs=3 denoise=false",
}
"""On top of each bundle's overlay `quick`. Enough to go through every stage."""


def tiny(bundle: str, table: Path, run: Path) -> list[str]:
    settings = [*TINY[bundle].split(), "fold_count=2", *[f"feature_cache={run}-features"] * (bundle == "generalist")]
    return ["train", bundle, str(table), "-o", str(run), "--overlay=quick", *(f"--set={one}" for one in settings)]


def unmarked_cohort(folder: Path) -> Path:
    """Simulated scans that pass for real ones, whose models are not replaced freely."""
    table = simulate_cohort(folder, patients=12, images_per_patient=2, shape=(48, 64))
    for file in folder.glob("images/*.png"):
        Image.fromarray(np.asarray(Image.open(file))).save(file)
    return table


def start(arguments: Sequence[Any], log: Path, within: Callable[[], Any] = ExitStack) -> Any:
    """The command in a forked process, which saves the imports' eight seconds. It runs in the context `within()`."""

    def child() -> None:
        os.setpgid(0, 0)
        sys.stdout = sys.stderr = log.open("w", buffering=1, encoding="utf-8")
        torch.set_num_threads(1)
        with within():
            app(list(map(str, arguments)), prog_name="sonocad")

    (process := FORK.Process(target=child)).start()
    return process


@contextmanager
def watching(*, checkpoint: Callable[[], Any], publishing: Callable[[], Any]) -> Iterator[None]:
    """Call the one after each checkpoint, and the other before each change of a name while a run is published."""
    save, publish = Fit.save, OutputFolder.publish

    def saving(fit: Fit, path: Path) -> None:
        save(fit, path)
        checkpoint()

    def watched(change: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any, **options: Any) -> None:
            publishing()
            change(*arguments, **options)

        return call

    def watched_publish(output: OutputFolder) -> None:
        changes: dict[str, Any] = {name: watched(getattr(os, name)) for name in ("rename", "replace", "link", "unlink")}
        with mock.patch.multiple(os, **changes):
            publish(output)

    with mock.patch.object(Fit, "save", saving), mock.patch.object(OutputFolder, "publish", watched_publish):
        yield


def die() -> None:
    """Say where the main thread is, and end at once."""
    frame: Any = sys._current_frames()[threading.main_thread().ident or 0]
    places = []
    while frame:
        if (name := frame.f_code.co_name) == "fit_model" and "stage" in frame.f_locals:
            places.append(f"{frame.f_locals['checkpoint'].stem}, stage {frame.f_locals['stage']['name']!r}")
        elif frame.f_globals["__name__"].startswith("sonocad") and not places:
            places.append(f"{Path(frame.f_code.co_filename).name}:{name}")
        frame = frame.f_back
    print("\nKilled in", ", ".join(reversed(places)), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def kill_in_training(written: Any, checkpoint: int, delay: float) -> Any:
    """`delay` seconds after that many checkpoints, which `written` counts over all attempts, or at the next."""

    def look(step: int = 1) -> None:
        written.value += step
        if written.value > checkpoint and step:
            die()
        if written.value >= checkpoint:
            threading.Timer(delay, die).start()

    look(0)
    return watching(checkpoint=look, publishing=die)


def kill_in_publishing(change: int) -> Any:
    changes = iter(range(change))
    return watching(checkpoint=lambda: None, publishing=lambda: die() if next(changes, None) is None else None)


def contents(run: Path) -> dict[str, str]:
    """A digest of each file of a run, without the times that training took."""
    files = {file.relative_to(run).as_posix(): file for file in run.rglob("*") if file.is_file()}
    digests = {name: file_digest(file) for name, file in files.items() if not name.startswith(".unfinished")}
    for name in digests.keys() & {"run.json", "scores.json"}:
        untimed = json.loads(files[name].read_bytes(), object_hook=lambda part: part | {"seconds": None})
        digests[name] = json.dumps(untimed)
    if "models/model.pt" in digests:
        digests["models/model.pt"] = weights_digest(torch.load(files["models/model.pt"], weights_only=True))
    return digests


def check_whole(run: Path, new: dict[str, str], old: dict[str, str] | None) -> str:
    """What the folder holds for a user now. MONAI, which reads it directly, finds one whole run or no weights."""
    if (run / "models" / "model.pt").exists():
        assert contents(run) in (new, old), "the folder mixes two runs"
    try:
        folder = locate_bundle(run)
    except Refusal:
        assert old is None, "the finished model is lost"
        return "no model yet"
    found = contents(folder)
    assert found in (new, old), "the model is half-written"
    open_model(folder)
    return "the new model" if found == new else "the old model"


def survive(bundle: str, table: Path, work: Path, *, kills: int, replace: bool, rng: np.random.Generator) -> list[str]:
    """One run through `kills` kills. Gives a line on each, and fails if anything is lost."""
    reference, run, log = work / f"{bundle}-reference", work / bundle, work / "log"
    times, changes = [time.monotonic()], []
    with (
        watching(
            checkpoint=lambda: times.append(time.monotonic()), publishing=lambda: changes.append(time.monotonic())
        ),
        redirect_stdout(io.StringIO()),
    ):
        assert app(tiny(bundle, table, reference), standalone_mode=False) == 0
    command, new, old = tiny(bundle, table, run), contents(reference), None
    if replace:
        (earlier := start([*command, "--folds=1", "--set=seed=1"], log)).join()
        assert earlier.exitcode == 0, log.read_text(encoding="utf-8")
        command, old = [*command, "--overwrite"], contents(run)
        shutil.rmtree(f"{run}-features", ignore_errors=True)
    gaps, written, lines = np.diff([*times, changes[0]]), FORK.RawValue("i"), []
    chosen = sorted(rng.choice(len(gaps), kills - 1, replace=False))
    moments = [partial(kill_in_training, written, index, rng.random() * gaps[index]) for index in chosen]
    for moment in *moments, partial(kill_in_publishing, int(rng.integers(len(changes)))):
        (process := start(command, log, moment)).join()
        assert process.exitcode == -signal.SIGKILL, log.read_text(encoding="utf-8")
        place = log.read_text(encoding="utf-8").rpartition("Killed in ")[2].splitlines()[0]
        lines.append(f"{bundle}{' --overwrite' * replace}: killed in {place}; it holds {check_whole(run, new, old)}")
    (process := start(command, log)).join()
    # A kill at the very end leaves nothing to resume.
    assert not process.exitcode or "a finished model" in log.read_text(encoding="utf-8"), log.read_text("utf-8")
    assert contents(run) == new, {name for name, _ in contents(run).items() ^ new.items()}
    return lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", default=list(TINY))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)  # A process that has used several threads cannot fork safely.
    survived = 0
    with tempfile.TemporaryDirectory() as folder:
        cases = unmarked_cohort(Path(folder, "cohort"))
        for index, name in enumerate(given.bundles[: given.kills]):
            count = len(range(index, given.kills, len(given.bundles)))
            generator, replaces = np.random.default_rng([given.seed, index]), (index + given.seed) % 2 == 0
            report = survive(name, cases, Path(folder), kills=count, replace=replaces, rng=generator)
            print(*report, sep="\n", flush=True)
            survived += len(report)
    print(f"{survived} of {given.kills} kills resumed to the uninterrupted result. No model was lost or half-written.")
