import os
from unittest import mock

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F

from sonocad.errors import Refusal
from sonocad.networks.pretrained import load_pretrained
from sonocad.studies.generalist import feature_cache
from sonocad.studies.generalist.encoder import Encoder
from sonocad.studies.generalist.feature_cache import FeatureCache
from sonocad.studies.generalist.views import Scene, View
from tests.support import ROOT, read_json

CONFIG = read_json(ROOT / "bundles" / "generalist" / "configs" / "train.json")
BACKBONE = {"name": CONFIG["backbone"], "sha256": CONFIG["backbone_sha256"]}
PIXELS = np.kron(np.random.default_rng(0).integers(0, 255, (12, 16)), np.ones((7, 7))).astype(np.uint8)
VIEW = View((0, 0, 112, 84), 84)


def test_features_are_those_of_timms_own_forward_pass():
    features = Encoder(**BACKBONE, blocks=[5, 11]).features(Scene(PIXELS), VIEW)
    model = timm.create_model(BACKBONE["name"], pretrained=True, dynamic_img_size=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        image = (torch.from_numpy(Scene(PIXELS).render(VIEW)) / 255 - mean) / std
        blocks = model.forward_intermediates(image[None], indices=[5, 11], intermediates_only=True)
    expected = torch.cat([F.layer_norm(block[0].permute(1, 2, 0), (384,)) for block in blocks], -1)
    assert F.cosine_similarity(features.tokens, expected, dim=-1).mean() > 0.995


def test_other_or_missing_weights_are_an_error_that_names_them():
    with pytest.raises(Refusal, match=r"dinov2.*SHA-256"):
        load_pretrained(BACKBONE["name"], sha256="0")
    with pytest.raises(Refusal, match="'no_such_backbone' could not be loaded"):
        load_pretrained("no_such_backbone", sha256="0")


def test_the_cache_serves_the_same_features_and_never_those_of_anything_else(tmp_path):
    def features(pixels=PIXELS, view=VIEW, blocks=(1,), tuned=0, cache=True):
        encoder = Encoder(**BACKBONE, blocks=blocks, tuned_blocks=tuned)
        encoder.cache = FeatureCache(tmp_path) if cache else None
        for parameter in encoder.parameters():
            parameter += 0.01
        return encoder.features(Scene(pixels), view).tokens

    first = features()
    with mock.patch.object(Encoder, "forward", side_effect=AssertionError("computed again")):
        assert torch.equal(features(PIXELS.copy()), first)
    for change in {"pixels": PIXELS[::-1]}, {"view": VIEW.mirrored()}, {"blocks": (0,)}, {"tuned": 1}:
        assert torch.equal(features(**change), features(**change, cache=False))
        assert not torch.equal(features(**change), first)
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert torch.equal(features(), first)


def test_pruning_takes_the_least_recently_used_features_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "MOST_BYTES", 250)
    for age, name in enumerate(["new.features.npy", "old.features.npy", "oldest.features.npy", "users.npy"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (9 - age, 9 - age))
    FeatureCache(tmp_path).write("key", np.zeros(1))
    assert [(tmp_path / name).exists() for name in ("old.features.npy", "oldest.features.npy", "users.npy")] == [
        True,
        False,
        True,
    ]
