"""Runs that earlier versions stored. `scripts/store_runs.py` made them from simulated scans; they never change."""

import json
import pydoc
import re
import tarfile
from unittest import mock

import monai.bundle
import numpy as np
import pytest

from sonocad.bundle import Config, open_model
from sonocad.bundle.run_format import FORMAT
from sonocad.cohort import simulate_cohort
from sonocad.integrations.monai_label.corrections import Corrections
from sonocad.integrations.monai_label.launch import set_up
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import list_studies
from sonocad.networks.precision import has_bfloat16
from sonocad.studies.generalist import encoder
from tests.support import ROOT, assert_same_weights, read_mask, read_rows, sonocad, weights

STORED = ROOT / "tests" / "stored"


@pytest.fixture
def float32():
    """As when the runs were stored, so that any CPU agrees with them."""

    def forget():
        has_bfloat16.cache_clear()
        encoder._running.cache_clear()

    with mock.patch("torch.cpu._is_avx512_bf16_supported", return_value=False):
        forget()
        yield
    forget()


def test_every_bundle_has_one_in_todays_format():
    stored = {file.name.removesuffix(".tar.xz") for file in (STORED / f"format-{FORMAT}").iterdir()}
    assert {folder.name for folder in (ROOT / "bundles").iterdir()} <= stored, "run scripts/store_runs.py"


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.tar.xz")), ids=lambda file: f"{file.parent.name}/{file.name}")
def test_it_opens_whole_and_predicts_as_it_did(file, float32, tmp_path):
    with tarfile.open(file) as archive:
        archive.extractall(tmp_path, filter="data")
    then, now = tmp_path / "predicted", tmp_path / "now"
    sonocad("predict", tmp_path / "run", tmp_path / "scans" / "cases.csv", "-o", now)
    for old, new in zip(read_rows(then / "predictions.csv"), read_rows(now / "predictions.csv"), strict=True):
        assert (old["predicted"], old["box"], old["error"]) == (new["predicted"], new["box"], new["error"])
        numbers = [column for column in old if column.startswith(("p_", "box_score")) and old[column]]
        before, after = ({column: float(row[column]) for column in numbers} for row in (old, new))
        if "p_normal" in old and (old.get("unfamiliar") == "1" or new.get("rule")):
            # Release 0.1.0 edited p_normal on such scans, and kept the proportions of the other classes.
            before, after = (among_lesions(row) for row in (before, after))
        assert after == pytest.approx(before, abs=3e-4)
        if old["mask"]:
            assert np.count_nonzero(read_mask(then / old["mask"]) != read_mask(now / new["mask"])) <= 3
    loaded = monai.bundle.load("run", bundle_dir=tmp_path, device="cpu")
    assert_same_weights(loaded.state_dict(), weights(tmp_path / "run"))


def among_lesions(probabilities):
    lesions = {column: value for column, value in probabilities.items() if column != "p_normal"}
    return {column: value / sum(lesions.values()) for column, value in lesions.items()}


def unpack(name, folder):
    with tarfile.open(STORED / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.tar.xz")), ids=lambda file: f"{file.parent.name}/{file.name}")
def test_its_training_config_builds_its_network_and_names_only_what_exists(file, tmp_path):
    unpack(file.relative_to(STORED).as_posix().removesuffix(".tar.xz"), tmp_path)
    config = Config.load(tmp_path / "run", "train")
    assert not config.problems
    config.build()["network_def"].load_state_dict(open_model(tmp_path / "run").state_dict())
    targets = re.findall(r'"_target_": "(sonocad[\w.]+)"', json.dumps(config.content))
    assert targets
    assert [target for target in targets if pydoc.locate(target) is None] == []


def test_it_trains_again_and_is_evaluated_compared_and_packed(tmp_path):
    unpack("format-1/gss", tmp_path)
    run, table = tmp_path / "run", tmp_path / "scans" / "cases.csv"
    cohort = simulate_cohort(tmp_path / "cohort", **Config.load(run, "train")["simulated"])
    sonocad("train", run, cohort, "-o", tmp_path / "again", "--folds=0", "--set=epochs=1")
    sonocad("compare", run, tmp_path / "again", "-o", tmp_path / "compared")
    assert list((tmp_path / "compared").glob("*.html"))
    sonocad("evaluate", run, table, "-o", tmp_path / "evaluated")
    sonocad("pack", run, "-o", tmp_path / "packs", "--name=new")
    sonocad("predict", tmp_path / "packs" / "new", table, "-o", tmp_path / "packed")
    for folder in "evaluated", "packed":
        assert calls(tmp_path / folder) == calls(tmp_path / "predicted")


def test_a_stored_pack_serves_as_a_model(tmp_path):
    unpack("format-1/gss", tmp_path)
    unpack("format-1/packs/gss", tmp_path)
    sonocad("predict", tmp_path / "stored", tmp_path / "scans" / "cases.csv", "-o", tmp_path / "now")
    assert calls(tmp_path / "now") == calls(tmp_path / "predicted")


def test_a_stored_labels_folder_keeps_its_labels(tmp_path):
    unpack("format-1/gss", tmp_path)
    unpack("format-1/labels/gss", tmp_path)
    before = read_rows(tmp_path / "labels" / "labels.csv")
    folder = set_up(str(tmp_path / "run"), tmp_path / "scans", tmp_path / "labels", overlays=[], settings={})
    model = ServedModel(tmp_path / "run")
    assert len(Corrections(folder, list_studies(tmp_path / "scans", model.config), model).saved) == 2
    assert read_rows(folder.table) == before


def calls(folder):
    return [row["predicted"] for row in read_rows(folder / "predictions.csv")]
