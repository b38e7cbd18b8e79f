import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from sonocad.bundle import Config, open_model
from sonocad.cohort import read_inputs
from sonocad.inference import predict_cases
from sonocad.networks.grad_cam import grad_cam
from sonocad.progress import silent
from tests.support import sonocad, write_rows


def test_over_a_pooled_linear_head_it_is_the_class_activation_map():
    torch.manual_seed(0)
    features, linear = torch.rand(1, 6, 5, 7), nn.Linear(6, 3)
    expected = torch.einsum("c,bchw->bhw", linear.weight[2] - linear.weight.mean(0), features).relu()
    heat = grad_cam(features, lambda maps: linear(maps.mean((2, 3))), 2)
    torch.testing.assert_close(heat[0], (expected / expected.max()).detach())


def planted(folder, count, seed):
    """Noise on a wide picture. Every other one has a dark patch with stripes, somewhere inside its `roi`."""
    rng, rows, places = np.random.default_rng(seed), [], []
    folder.mkdir()
    for index in range(count):
        picture, (top, left) = rng.normal(140, 20, (112, 160)), rng.integers((12, 52), (76, 116))
        if index % 2:
            picture[top : top + 24, left : left + 24] -= 70 + 50 * (np.arange(24)[:, None] // 4 % 2)
        Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png")
        rows.append({"image": f"{index}.png", "label": index % 2, "roi": "48 8 144 104"})
        places.append((top + 12, left + 12))
    return write_rows(folder / "cases.csv", rows), places


@pytest.mark.parametrize(
    ("bundle", "settings"),
    [
        ("salivary_tumor", 'backbones=["resnet18"] image_size=128 margin=0 views=1 trials=1 most_blocks=0'),
        ("gss", "image_size=192 filters=4 epochs=8 learning_rate=0.01 validation_share=0"),
    ],
)
def test_it_points_at_a_planted_cue_on_the_original_scan_until_the_weights_are_random(bundle, settings, tmp_path):
    table, _ = planted(tmp_path / "train", 50, 0)
    sonocad("train", bundle, table, "-o", tmp_path / "run", "--folds=0", *(f"--set={one}" for one in settings.split()))
    table, places = planted(tmp_path / "new", 20, 1)
    model, cases = open_model(tmp_path / "run"), read_inputs([table])[1::2]

    def maps():
        found, config = [], Config.load(tmp_path / "run", "inference")
        predict_cases(config, model, cases, sink=lambda _, __, maps: found.append(maps["heat"]), progress=silent)
        return found

    def misses(found):
        return [
            np.hypot(*np.subtract(divmod(heat.argmax(), 160), at)) for heat, at in zip(found, places[1::2], strict=True)
        ]

    trained = maps()
    assert {heat.shape for heat in trained} == {(112, 160)}
    assert np.median(misses(trained)) < 18
    torch.manual_seed(0)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.reset_parameters()
    assert np.mean(np.abs(np.subtract(maps(), trained))) > 0.5 * np.mean(trained)
