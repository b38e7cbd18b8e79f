"""Kills, signals, full disks, changed inputs, and several jobs on one run."""

import errno
import io
import os
import signal
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from benchmarks.kills import FORK, contents, kill_in_publishing, start, survive, unmarked_cohort, watching
from sonocad.bundle import Config, locate_bundle
from sonocad.errors import Refusal
from sonocad.exits import exit_status
from sonocad.files import write_json
from sonocad.inference import CaseEvaluator
from sonocad.runs.output_folder import OutputFolder
from sonocad.training import Trainer
from sonocad.workflows import plan
from tests.support import TINY, interrupt_after, movable_rows, sonocad, write_rows

forks = pytest.mark.skipif(sys.platform != "linux", reason="forks")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return unmarked_cohort(tmp_path_factory.mktemp("cohort"))


def command(table, run, *options):
    return "train", "gss", table, "-o", run, *TINY, *options


@pytest.fixture(scope="module")
def first_fold(table, tmp_path_factory):
    sonocad(*command(table, run := tmp_path_factory.mktemp("reference") / "run", "--folds=0"))
    return contents(run)


def in_a_fork(function):
    (process := FORK.Process(target=function)).start()
    process.join()
    return process.exitcode


@forks
def test_a_run_that_replaces_a_model_survives_kills(table, tmp_path):
    lines = survive("gss", table, tmp_path, kills=3, replace=True, rng=np.random.default_rng(0))
    assert [line.endswith("the old model") for line in lines[:2]] == [True, True]


@forks
@pytest.mark.parametrize("links", [True, False])
def test_a_kill_at_any_step_of_publishing_leaves_one_whole_run(tmp_path, monkeypatch, links):
    def write(folder, text, *more):
        for name in "configs/inference.json", "models/model.pt", "run.json", "report.html", *more:
            write_json(folder / name, {"sonocad": text, "only_simulated": False})
        return read(folder)

    def read(folder):
        files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
        return {file: (folder / file).read_bytes() for file in files if file.parts[0] != ".unfinished"}

    def publish():
        with kill_in_publishing(change), (own := OutputFolder(run, "run", overwrite=True)).claim():
            own.publish()

    if not links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(errno.EPERM, "no links on this disk")))
    for change in count():
        output = OutputFolder(run := tmp_path / str(change), "run", overwrite=True)
        old = write(run, "old", "masks/case-0002.png", "models/model.json")
        new = write(output.staging, "new", "masks/case-0001.png")
        status = in_a_fork(publish)
        assert read(locate_bundle(run)) == (new if change else old)
        assert read(run) in (old, new) or not (run / "models" / "model.pt").exists()
        output.recover()
        assert read(run) == (new if change else old)
        if not status:
            break
    assert change > 15


def test_a_file_is_on_the_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append([file.name for file in tmp_path.iterdir()]))
    write_json(tmp_path / "run.json", {})
    assert seen == [["run.json.partial"], ["run.json"]][: 1 if os.name == "nt" else 2]


@forks
@pytest.mark.parametrize(
    ("number", "status", "busy"),
    [(signal.SIGINT, 130, "processes"), (signal.SIGTERM, 143, "processes"), (signal.SIGINT, 130, "threads")],
)
def test_a_signal_ends_with_a_message_and_the_run_resumes(table, first_fold, tmp_path, capfd, number, status, busy):
    # A terminal and a scheduler both signal the whole group of processes.
    owner, name = (Trainer, "_note_loss") if busy == "processes" else (CaseEvaluator, "_predict")
    method, calls = getattr(owner, name), count()

    def signalling(*arguments):
        if not next(calls):
            os.killpg(0, number)
        return method(*arguments)

    @contextmanager
    def within():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
        # Only the pool gets more threads. PyTorch's own would change the rounding.
        threads = mock.patch("sonocad.parallel.thread_count", lambda: 3)
        with mock.patch.object(owner, name, signalling), threads:
            yield

    arguments = command(table, tmp_path / "run", "--folds=0")
    process = start([*arguments, f"--set=workers={2 * (busy == 'processes')}"], log := tmp_path / "log", within)
    process.join(120)
    assert process.exitcode == status
    assert log.read_text().endswith("Interrupted. Give the same command again; training resumes where it stopped.\n")
    assert "Traceback" not in log.read_text() + capfd.readouterr().err
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert "Resuming" in sonocad(*arguments)
    assert contents(tmp_path / "run") == first_fold


@forks
def test_a_full_disk_ends_with_a_message_and_the_run_resumes(table, first_fold, tmp_path):
    import resource

    def full():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))  # enough for the log

    def full_from(owner, name):
        method = getattr(owner, name)
        return lambda: mock.patch.object(owner, name, lambda *given, **more: full() or method(*given, **more))

    module = sys.modules["sonocad.workflows.train"]
    arguments, log = command(table, tmp_path / "run", "--folds=0"), tmp_path / "log"
    # MONAI's cache, written by PyTorch here and in a worker; a checkpoint; an overlay, by Pillow; the run's files.
    for within, workers in [
        (full_from(module, "fit_model"), 0),
        (full_from(module, "fit_model"), 1),
        (full_from(Trainer, "checkpoint"), 0),
        (full_from(module, "predict_cases"), 0),
        (full_from(module, "write_run"), 0),
    ]:
        (process := start([*arguments, f"--set=workers={workers}"], log, within)).join()
        assert process.exitcode == 2, log.read_text()
        assert log.read_text().splitlines()[-1].startswith("sonocad: There is no room to write")
    sonocad(*arguments)
    assert contents(tmp_path / "run") == first_fold


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_is_named_whatever_wraps_the_error(tmp_path, monkeypatch, capsys, code):
    def download():
        try:
            raise OSError(code, os.strerror(code))
        except OSError as error:
            raise Refusal("Check the connection.") from error

    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError(code, os.strerror(code))))
    for job in (
        download,
        lambda: write_json(tmp_path / "a", 1),
    ):
        assert exit_status(job) == 2
        assert f"no room to write ({os.strerror(code)})" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@contextmanager
def replaced(path, change):
    """Other pixels under the same name, size and time, for a while."""
    before, stat = path.read_bytes(), path.stat()
    Image.fromarray(change(np.array(Image.open(path)))).save(stream := io.BytesIO(), "BMP")
    for content in stream.getvalue(), before:
        path.write_bytes(content)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        assert path.stat().st_size == stat.st_size
        if content is not before:
            yield


def test_a_resume_notices_other_pixels_masks_and_labels(table, tmp_path):
    rows = movable_rows(table)
    for row, key in ((row, key) for row in rows for key in ("image", "mask")):
        Image.open(row[key]).save(bitmap := tmp_path / f"{Path(row[key]).stem}.bmp")
        row[key] = bitmap
    arguments = command(write_rows(tmp_path / "cases.csv", rows), tmp_path / "run", "--folds=0")
    with interrupt_after(1):
        sonocad(*arguments, status=130)
    for key in "image", "mask":
        with replaced(rows[0][key], np.flipud):
            assert "differs in: the data." in sonocad(*arguments, status=2)
    write_rows(tmp_path / "cases.csv", [rows[0] | {"label": rows[2]["label"]}, *rows[1:]])
    assert "differs in: the data." in sonocad(*arguments, status=2)
    # Starting afresh must not use what the first attempt has cached under the same paths.
    with ExitStack() as changes:
        for row in rows:
            changes.enter_context(replaced(row["image"], np.flipud))
        sonocad(*arguments, "--overwrite")
        sonocad(*command(tmp_path / "cases.csv", tmp_path / "fresh", "--folds=0"))
    assert contents(tmp_path / "run") == contents(tmp_path / "fresh")


def test_a_resume_notices_a_change_in_another_slice(table, tmp_path):
    def identity(last):
        pixels = np.asarray(Image.open(rows[1]["image"])).T[::-1]
        nibabel.save(nibabel.Nifti1Image(np.dstack([pixels, pixels, last(pixels)]), np.eye(4)), volume)
        return plan.make_plan(config, write_rows(tmp_path / "cases.csv", [first, *rows[1:]]), []).identity

    rows, volume = movable_rows(table), tmp_path / "volume.nii"
    first, config = rows[0] | {"image": volume, "mask": ""}, Config.load(locate_bundle("parotid_mri"), "train")
    assert identity(np.flipud) == identity(np.flipud) != identity(np.fliplr)


def test_a_resume_notices_other_covariates_sites_and_radiomics_parameters(table, tmp_path):
    def identity(**changes):
        cases = [replace(first.cohort.cases[0], **changes), *first.cohort.cases[1:]]
        return replace(first, cohort=replace(first.cohort, cases=cases)).identity

    (parameters := tmp_path / "Params.yaml").write_text("setting: {binWidth: 25}")
    settings = {"parameter_file": str(parameters), "covariates": ["Age"]}
    config = Config.load(locate_bundle("gss"), "train", overlays=["radiomics"], overrides=settings)
    first = plan.make_plan(config, table, [])
    before, extra = identity(), first.cohort.cases[0].extra
    assert identity(extra=extra | {"note": "read again"}) == before
    assert identity(extra=extra | {"age": "101"}) != before
    assert identity(site="elsewhere") != before
    parameters.write_text("setting: {binWidth: 5}")
    assert identity() != before


@forks
def test_jobs_at_the_same_time_join_into_the_run_of_one(tiny_run, small_cohort, tmp_path):
    arguments, together, go = command(small_cohort, run := tmp_path / "run"), FORK.Semaphore(0), FORK.Event()

    def paused():
        return watching(checkpoint=lambda: together.release() or go.wait(120), publishing=sys.exit)

    jobs = [start([*arguments, f"--only={name}"], tmp_path / f"{name}.log", paused) for name in (1, "final")]
    try:
        assert all(together.acquire(timeout=120) for _ in jobs)
        for second in [], ["--only=1"]:
            assert "Another process" in sonocad(*arguments, *second, status=2)
        assert "still at work" in sonocad(*arguments, "--only=0", "--set=seed=1", "--overwrite", status=2)
    finally:
        go.set()
    assert [job.join() or job.exitcode for job in jobs] == [0, 0]
    assert "differs in: epochs." in sonocad(*arguments, "--set=epochs=3", status=2)
    assert "models are 0, 1, final" in sonocad(*arguments, "--only=2", status=2)
    assert "has not finished" in sonocad("predict", run, small_cohort, "-o", tmp_path / "out", status=2)
    assert "Already trained: fold 1, final." in sonocad(*arguments)
    assert contents(run) == contents(tiny_run)


def test_a_model_that_was_finished_meanwhile_is_not_replaced(table, tmp_path, monkeypatch):
    audit = plan.audit_cases

    def finish_another(cohort):
        write_json(tmp_path / "run.json", {"sonocad": "", "only_simulated": False})
        return audit(cohort)

    monkeypatch.setattr(plan, "audit_cases", finish_another)
    assert "a finished model" in sonocad(*command(table, tmp_path), status=2)


def test_nothing_is_audited_in_vain(table, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "audit_cases", audit := mock.Mock(wraps=plan.audit_cases))
    for option in "--set=epohcs=1", "--positive=sick":
        sonocad(*command(table, tmp_path, option), status=2)
    with FileLock(tmp_path / "busy" / ".unfinished" / "lock"):
        sonocad(*command(table, tmp_path / "busy"), status=2)
    assert not audit.called
    sonocad(*command(table, tmp_path, "--folds=0", "--set=scheme=class", "--vary=mirror=true,false"))
    assert audit.call_count == 1
