import json
from dataclasses import asdict, replace
from unittest import mock

import numpy as np
import pytest

from sonocad.errors import Refusal
from sonocad.radiomics import Settings, extract
from tests.radiomics.reference import assert_same, pyradiomics

PARAMETERS = """
imageType:
  LoG: {sigma: [0.5, 2.0]}
  Wavelet: {wavelet: sym2, level: 1}
featureClass:
  glcm: [JointEntropy, Contrast]
  shape:
  shape2D: []
  firstorder:
setting:
  normalize: true
  normalizeScale: 50
  binWidth: 8
  resampledPixelSpacing: [0.5, 0.8]
  interpolator: sitkLinear
  weightingNorm:
  force2D: false
  additionalInfo: true
"""


def write(tmp_path, text):
    (path := tmp_path / "params.yaml").write_text(text)
    return path


def test_a_parameter_file_means_what_it_means_to_pyradiomics(tmp_path):
    path, image = write(tmp_path, PARAMETERS), np.random.default_rng(0).normal(size=(30, 40))
    mask = np.pad(np.tri(12, 20, 4, bool), ((9, 9), (10, 10)))
    found = extract(image, mask, Settings.from_parameter_file(path), spacing=(1, 0.7))
    assert_same(found, pyradiomics(image, mask, (1, 0.7), parameters=path))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("setting: {gldm_a: 1, binwidth: 3}", ["gldm_a", "binwidth"]),
        ("setting: {geometryTolerance: 100}", ["geometryTolerance"]),
        ("imageType: {LBP2D: {}, Wavelet: {level: 2, label: 3}}", ["LBP2D", "level", "label"]),
        ("featureClass: {glcm: [SumVariance], gldzm: , ngtdm: Busyness}", ["SumVariance", "gldzm", "ngtdm"]),
        ("voxelSetting: {kernelRadius: 2}\nsettings: {}", ["settings is not", "kernelRadius"]),
        ("imageType: {LoG: {}}", ["sigma"]),
        ("setting: {binWidth: -1}", ["bin_width is -1"]),
        ("setting: [1]", ["setting should"]),
        ("setting: {", ["cannot be read"]),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, text, named):
    with pytest.raises(Refusal) as refusal:
        Settings.from_parameter_file(write(tmp_path, text))
    assert len(refusal.value.problems) == len(named)
    for name, problem in zip(named, refusal.value.problems, strict=True):
        assert name in problem and "params.yaml" in problem


def test_options_override_the_file(tmp_path):
    path = write(tmp_path, "{setting: {binCount: 16, label: 2}, imageType: {Original: {binWidth: 3}}}")
    assert Settings.from_options({"bin_width": 5}, parameter_file=path) == Settings(bin_width=5, mask_value=2)


@pytest.mark.parametrize(
    "options",
    [
        {"bin_width": 0},
        {"bin_width": float("nan")},
        {"bin_width": True},
        {"bin_count": 2.5},
        {"bin_count": 50_000},
        {"normalize": "false"},
        {"resample": [1, -1]},
        {"resample": "fine"},
        {"filters": ["gabor"]},
        {"sigmas": [0]},
        {"wavelet": "morl"},
        {"classes": None},
        {"features": ["glcm_Energy"]},
        {"engine": "other"},
        {"distances": []},
        {"resegment_range": [1, 2, 3]},
        {"image_settings": {"log": {"bin_width": 0}}},
        {"binWidth": 5},
    ],
)
def test_a_bad_value_is_refused_by_name(options):
    with pytest.raises(Refusal, match=next(iter(options))):
        Settings.from_options(options)


def test_settings_survive_json():
    settings = Settings(filters="LoG, wavelet", sigmas=[1, 2], resample=[1, 2], features=["glcm_Id"], bin_count=8)
    settings = replace(settings, image_settings={"log": {"bin_count": None, "distances": [1, 2]}})
    assert {Settings(**json.loads(json.dumps(asdict(settings))))} == {settings}


def test_a_missing_engine_is_refused_with_the_way_to_install_it():
    with mock.patch("sonocad.radiomics.settings.find_spec", lambda name: None), pytest.raises(Refusal, match="pip"):
        Settings(engine="pyradiomics")
