import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from PIL import Image

from sonocad.bundle import Config
from sonocad.denoising import bm3d, reference_bm3d
from sonocad.errors import SonocadError
from sonocad.parallel import each
from sonocad.transforms.bm3d import BM3D, BM3Dd

ROOT = Path(__file__).resolve().parents[2]
VOLUME = np.random.default_rng(0).normal(100, np.arange(1, 7).reshape(2, 3, 1, 1), (2, 3, 20, 28))


@pytest.mark.parametrize("sigma", [None, 4])
def test_each_plane_is_denoised_on_its_own(sigma):
    expected = np.array([[bm3d(plane, sigma) for plane in channel] for channel in VOLUME])
    np.testing.assert_array_equal(BM3D(sigma)(VOLUME), expected, strict=True)
    np.testing.assert_array_equal(list(each(BM3D(sigma), VOLUME)), expected, strict=True)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor, MetaTensor])
def test_the_kind_stays_and_integers_are_not_rounded(kind):
    pixels = VOLUME[0].astype(np.uint8)
    result = BM3D(3)(kind(pixels))
    assert type(result) is type(kind(pixels))
    np.testing.assert_array_equal(np.asarray(result[1]), bm3d(pixels[1], 3), strict=True)


def test_the_dictionary_form_keeps_metadata_and_other_keys():
    image = MetaTensor(VOLUME, affine=torch.diag(torch.tensor([2.0, 3, 4, 1])))
    item = {"image": image, "mask": "kept"}
    result = BM3Dd(["image", "absent"], sigma=3, allow_missing_keys=True)(item)
    assert item["image"] is image and result["mask"] == "kept"
    assert torch.equal(result["image"].affine, image.affine)
    np.testing.assert_array_equal(result["image"].numpy(), BM3D(3)(VOLUME))


def test_the_reference_engine(reference):
    np.testing.assert_array_equal(BM3D(3, engine="bm3d")(VOLUME[0, :1])[0], reference_bm3d(VOLUME[0, 0], 3))


def test_bad_settings_are_refused_before_any_image(monkeypatch):
    monkeypatch.setitem(sys.modules, "bm3d", None)
    for settings, message in [
        ({"sigma": -1}, "sigma is -1"),
        ({"engine": "opencv"}, "no engine 'opencv'"),
        ({"engine": "bm3d"}, "pip install bm3d"),
    ]:
        with pytest.raises(SonocadError, match=message):
            BM3Dd("image", **settings)


def test_an_image_without_a_channel_is_refused():
    with pytest.raises(SonocadError, match=r"not the shape \(20, 28\)"):
        BM3D()(VOLUME[0, 0])


def test_the_manuals_overlay_denoises_a_bundles_input(tmp_path):
    overlay, scan = tmp_path / "denoise.json", tmp_path / "scan.png"
    overlay.write_text(re.findall(r"```json\n(.*?)```", (ROOT / "docs/denoising.md").read_text("utf-8"), re.S)[0])
    rng = np.random.default_rng(0)
    Image.fromarray(rng.normal(np.linspace(70, 170, 96), 10, (96, 96)).astype(np.uint8)).save(scan)
    plain, denoised = (
        Config.load(ROOT / "bundles/gss", "train", overlays=overlays).build()["preprocessing"]({"image": scan})["image"]
        for overlays in ([], [overlay])
    )
    assert np.diff(denoised[0], axis=0).std() < 0.2 * np.diff(plain[0], axis=0).std()
