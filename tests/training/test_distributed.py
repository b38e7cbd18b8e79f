"""Two or three CPU processes on loopback, against one."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from datetime import timedelta
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.engines import SupervisedEvaluator

from benchmarks.kills import contents, start, tiny
from sonocad.networks.pretrained import weights_digest
from sonocad.studies.generalist.decoder import Decoder
from sonocad.studies.gss.model import GssNet
from sonocad.studies.synovitis.grader import Grader
from sonocad.training import Calibration, Trainer, team
from sonocad.training.data_parallel import SharedInferer
from tests.support import ROOT, TINY, interrupt_after, read_json, read_rows, weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")
OVERLAY = "--overlay=multi_gpu_train"
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture
def ranks(tmp_path, tiny_run):  # That run has made the slow imports, which each fork would repeat.
    """Run a command as torchrun would, each rank in the context `within(rank)`. Gives their statuses and logs."""

    def run(command, size=2, within=lambda rank: ExitStack()):
        shared = LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": str(size)}
        processes, logs = [], [tmp_path / f"rank-{rank}.log" for rank in range(size)]
        for rank, log in enumerate(logs):
            with mock.patch.dict(os.environ, shared | {"RANK": str(rank)}):
                processes.append(start(command, log, lambda rank=rank: within(rank)))
        for process in processes:
            process.join(300)
            process.kill()
        return [process.exitcode for process in processes], [log.read_text(encoding="utf-8") for log in logs]

    return run


def note(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\n")


def tagged(log, tag):
    return [line.split()[1:] for line in log.splitlines() if line.startswith(f"{tag} ")]


@contextmanager
def observed(rank):
    """In float32 and without dropout, log what each rank writes, validates and ends each stage with."""
    run_with, validate, forward = Trainer.run_with, SupervisedEvaluator._iteration, Decoder.forward

    def logged_run(trainer, team):
        run_with(trainer, team)
        note("STATE", weights_digest(trainer.network.state_dict()))

    def logged_validation(evaluator, engine, batch):
        note("VALIDATED", len(batch["image"]))
        return validate(evaluator, engine, batch)

    def note_write(event, arguments):
        opened = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (opened or event == "os.mkdir") and "pytest" in str(arguments[0]):
            note("WROTE", arguments[0])

    if rank:
        sys.addaudithook(note_write)
    with (
        mock.patch("sonocad.networks.precision.has_bfloat16", lambda: False),
        mock.patch("sonocad.studies.generalist.model.has_bfloat16", lambda: False),
        mock.patch.object(F, "dropout", lambda values, *_, **__: values),
        mock.patch.object(Decoder, "forward", lambda self, tokens: forward(self.eval(), tokens)),
        mock.patch.object(Trainer, "run_with", logged_run),
        mock.patch.object(SupervisedEvaluator, "_iteration", logged_validation),
    ):
        yield


@contextmanager
def against_autograd(rank):
    """Log how far each stage's first gradient and batch-norm statistics are from those of a plain pass."""
    step = Trainer._iteration

    def compared(trainer, engine, batch):
        inputs, targets, *more = trainer.prepare_batch(batch, "cpu")
        # A detector draws its training boxes at random.
        if rank or trainer.state.iteration > 1 or more:
            return step(trainer, engine, batch)
        alone = deepcopy(trainer.network).train()
        alone.zero_grad()
        trainer.loss_function(trainer.inferer.parallel.module.inferer(inputs, alone), targets).backward()
        output = step(trainer, engine, batch)
        trained = {parameter for group in trainer.optimizer.param_groups for parameter in group["params"]}
        pairs = zip(trainer.network.parameters(), alone.parameters(), strict=True)
        gradients = [(ours.grad, plain.grad) for ours, plain in pairs if ours in trained and plain.grad is not None]
        for some in gradients, zip(trainer.network.buffers(), alone.buffers(), strict=True):
            ours, plain = (torch.cat([one.flatten().double() for one in side]) for side in zip(*some, strict=True))
            note("ERROR", float((ours - plain).norm() / plain.norm()))
        return output

    with observed(rank), mock.patch.object(Trainer, "_iteration", compared):
        yield


@pytest.mark.parametrize(
    ("bundle", "options", "stages"),
    [
        ("breast", ["--set=epochs=1"], 3),
        ("generalist", ["--set=tuned_blocks=1", "--set=tuning_epochs=1"], 3),
        ("salivary_tumor", [], None),
        ("synovitis", ["--set=detector_epochs=1"], 2),
    ],
)
def test_each_network_stage_has_the_gradient_of_one_process(ranks, small_cohort, tmp_path, bundle, options, stages):
    command = [*tiny(bundle, small_cohort, tmp_path / "run"), "--folds=0", OVERLAY, *options]
    statuses, (first, second) = ranks(command, within=against_autograd)
    assert statuses == [0, 0], first + second
    history = read_json(tmp_path / "run" / "metrics.json")["history"]["fold 0"]
    assert len(tagged(first, "STATE")) == (stages or len({epoch["stage"] for epoch in history}))
    assert tagged(first, "STATE") == tagged(second, "STATE")
    # An untrained GoogLeNet magnifies float32's rounding. The next test takes it in float64.
    assert np.array(tagged(first, "ERROR"), float).max() < (0.1 if bundle == "synovitis" else 1e-4)
    assert not tagged(second, "WROTE")


def test_uneven_shares_of_outputs_and_of_a_detectors_losses_add_up(ranks):
    def infer(images, network, weights):
        logits = network(images)
        return {"logits": logits, "mean": (logits[0][:, 0] * torch.tensor(weights)).mean()}

    def gradient(network, inferer):
        images = torch.randn(7, 1, 32, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        outputs = inferer(images, network, list(range(7)))
        (outputs["mean"] + sum(logits.square().sum().sqrt() for logits in outputs["logits"])).backward()
        return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])

    @contextmanager
    def compare(rank):
        torch.manual_seed(0)
        network = Grader(name="googlenet", classes=2).double()
        alone, optimizer = deepcopy(network), torch.optim.SGD(network.parameters())
        with observed(0), (own := team.current_team()).exposed():
            shared = SharedInferer(infer, network, optimizer, group=own.meet(torch.device("cpu")))
            ours, plain = gradient(network, shared), gradient(alone, infer)
        note("ERROR", float((ours - plain).norm() / plain.norm()))
        yield

    statuses, logs = ranks(["--version"], within=compare)
    assert statuses == [0, 0], "".join(logs)
    assert np.array(tagged("".join(logs), "ERROR"), float).max() < 1e-9


@pytest.mark.parametrize(("size", "batch"), [(2, 5), (3, 2)])
def test_a_run_is_that_of_one_process(ranks, small_cohort, tmp_path, size, batch):
    # Adam would blow rounding errors up wherever a gradient is nearly 0.
    options = "--folds=0", OVERLAY, f"--set=batch_size={batch}", "--set=epochs=2", "--set=optimizer#eps=0.01"
    one, several = tmp_path / "one", tmp_path / "several"
    _, (alone,) = ranks([*tiny("gss", small_cohort, one), *options], 1, observed)
    statuses, logs = ranks([*tiny("gss", small_cohort, several), *options], size, observed)
    assert statuses == [0] * size, "".join(logs)
    torch.testing.assert_close(weights(several), weights(one), atol=1e-5, rtol=1e-5)
    histories = (read_json(run / "metrics.json")["history"]["fold 0"] for run in (several, one))
    for ours, theirs in zip(*histories, strict=True):
        assert [ours["loss"], ours["val_loss"]] == pytest.approx([theirs["loss"], theirs["val_loss"]], rel=1e-4)
    assert tagged("".join(logs), "VALIDATED") == tagged(alone, "VALIDATED") != []
    assert contents(several).keys() == contents(one).keys()
    for log in logs[1:]:
        assert log.split() == [word for state in tagged(logs[0], "STATE") for word in ("STATE", *state)]


def test_a_resumed_run_equals_an_uninterrupted_one(ranks, small_cohort, tmp_path, monkeypatch):
    classify = GssNet._classify
    whole, run = ([*tiny("gss", small_cohort, tmp_path / name), "--folds=0", OVERLAY] for name in ("whole", "run"))
    # With dropout, so that each rank's random numbers count.
    monkeypatch.setattr(GssNet, "_classify", lambda net, maps: classify(net, F.dropout(maps, training=net.training)))
    assert ranks(whole)[0] == [0, 0]
    statuses, logs = ranks(run, within=lambda rank: interrupt_after(1))
    assert (statuses, logs[0].count("Interrupted"), logs[1]) == ([130, 2], 1, "")
    assert torch.load(tmp_path / "run" / ".unfinished" / "fold-0.pt")["trainer"]["epoch"] == 1
    assert ranks(run)[0] == [0, 0]
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


def test_the_others_wait_for_as_long_as_rank_0_works_alone(ranks, small_cohort, tmp_path):
    calibrate, epoch = Calibration.__call__, Trainer._start_epoch

    @contextmanager
    def slow(rank):
        with (
            mock.patch.object(team, "STEP_TIMEOUT", timedelta(seconds=3)),
            mock.patch.object(Calibration, "__call__", lambda job: time.sleep(3.5) or calibrate(job)),
            mock.patch.object(Trainer, "_start_epoch", lambda job: time.sleep(3.5 * (not rank)) or epoch(job)),
        ):
            yield

    command = [*tiny("gss", small_cohort, tmp_path / "run"), "--folds=0", "--set=scheme=class", "--set=epochs=1"]
    statuses, logs = ranks([*command, OVERLAY], within=slow)
    assert statuses == [0, 0], "".join(logs)


@pytest.mark.parametrize(
    ("bundle", "options", "message"),
    [
        ("gss", [], "Add the overlay multi_gpu_train"),
        ("parotid_mri", [], "without torchrun"),
        ("gss", [OVERLAY, "--label=grade"], "no column 'grade'"),
        ("gss", [OVERLAY, "--set=epochs"], "NAME=VALUE"),
    ],
)
def test_a_refusal_ends_all_ranks_with_one_message(ranks, small_cohort, tmp_path, bundle, options, message):
    statuses, (first, second) = ranks([*tiny(bundle, small_cohort, tmp_path / "run"), *options])
    assert (statuses, first.count(message), second) == ([2, 2], 1, "")
    assert not (tmp_path / "run").exists()


def test_the_end_of_another_rank_is_a_plain_message(ranks, small_cohort, tmp_path):
    def failing(rank):
        return mock.patch.object(Trainer, "_note_loss", lambda _: os._exit(9)) if rank else ExitStack()

    statuses, (first, _) = ranks([*tiny("gss", small_cohort, tmp_path / "run"), OVERLAY], within=failing)
    assert statuses == [2, 9]
    assert first.endswith("sonocad: Another of torchrun's processes has ended. The same command resumes.\n")


def test_torchrun_trains_a_bundle_under_monai(small_cohort, tiny_run, tmp_path):
    configs = [str(ROOT / "bundles" / "gss" / "configs" / f"{name}.json") for name in ("train", "multi_gpu_train")]
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    job = "-m", "monai.bundle", "run", f"--config_file={configs}", f"--dataset_dir={small_cohort}"
    settings = f"--output_dir={tmp_path}", "--folds=all", *(option.replace("set=", "") for option in TINY)
    command = sys.executable, *torchrun, f"--master-port={free_port()}", *job, *settings
    result = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("Report:") == 1
    ours, theirs = read_json(tmp_path / "run.json"), read_json(tiny_run / "run.json")
    assert (ours["model"], ours["job_digest"]) == ("final", theirs["job_digest"])
    for ours, theirs in zip(*(read_rows(run / "predictions.csv") for run in (tmp_path, tiny_run)), strict=True):
        assert float(ours["p_malignant"]) == pytest.approx(float(theirs["p_malignant"]), abs=0.01)
