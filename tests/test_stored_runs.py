"""Runs that earlier versions stored. `scripts/store_runs.py` made them from simulated scans; they never change."""

import tarfile
from unittest import mock

import monai.bundle
import numpy as np
import pytest

from sonocad.bundle.run_format import FORMAT
from sonocad.networks.generalist import encoder
from sonocad.networks.precision import has_bfloat16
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
        assert [float(new[c]) for c in numbers] == pytest.approx([float(old[c]) for c in numbers], abs=3e-4)
        if old["mask"]:
            assert np.count_nonzero(read_mask(then / old["mask"]) != read_mask(now / new["mask"])) <= 3
    loaded = monai.bundle.load("run", bundle_dir=tmp_path, device="cpu")
    assert_same_weights(loaded.state_dict(), weights(tmp_path / "run"))
