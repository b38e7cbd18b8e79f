"""Every shipped bundle's run as a pack, and as ONNX."""

import shutil
from importlib.metadata import version

import monai.bundle
import pytest
import torch

from sonocad.bundle import Config, open_model
from sonocad.transforms.network_input import resize, standardise
from tests.contract.bundles import SHIPPED, each
from tests.integrations.packs.checks import assert_true_shapes, assert_true_waivers, preprocessed, sessions
from tests.integrations.packs.environment import clean_python
from tests.support import answers, assert_same_weights, read_json, sonocad, weights, write_rows


@pytest.fixture
def run(trained):
    if trained.bundle not in SHIPPED:
        pytest.skip("its code lies outside the package")
    return trained.run


@pytest.fixture
def pack(run, trained, tmp_path):
    sonocad("pack", run, "-o", tmp_path / "packs")
    return tmp_path / "packs" / trained.bundle.name


@pytest.mark.parametrize("bundle", each(SHIPPED))
def test_a_bundle_passes_verify_metadata_and_declares_its_default_size(bundle, shared_data, tmp_path):
    schema = shutil.copy(shared_data / "meta_schema_20240725.json", tmp_path)
    monai.bundle.verify_metadata(meta_file=str(bundle / "configs" / "metadata.json"), filepath=schema)
    config = Config.load(bundle, "inference")
    for tensors in config.metadata["network_data_format"].values():
        for tensor in tensors.values():
            assert tensor["type"] != "image" or tensor["spatial_shape"] in (
                ["*", "*"],
                config.content.get("image_size"),
            )


def test_a_pack_meets_the_zoos_checks(pack, trained, shared_data, tmp_path):
    schema = shutil.copy(shared_data / "meta_schema_20240725.json", tmp_path)
    monai.bundle.verify_metadata(meta_file=str(pack / "configs" / "metadata.json"), filepath=schema)
    metadata, metrics = read_json(pack / "configs" / "metadata.json"), read_json(trained.run / "metrics.json")
    assert metadata["version"] in metadata["changelog"]
    assert metadata["eval_metrics"]["auc"] == metrics["per_image"]["figures"]["auc"]["value"]
    stated = metadata["required_packages_version"] | {"monai": metadata["monai_version"]}
    assert "sonocad" not in stated and stated == {name: version(name).partition("+")[0] for name in stated}
    large = [file for file in pack.rglob("*") if file.stat().st_size > 25e6]
    assert (pack / "large_files.yml").exists() == bool(large)
    assert_true_shapes(pack, trained.unseen)
    assert_true_waivers(pack, trained.unseen, tmp_path)
    assert_same_weights(monai.bundle.load(pack.name, bundle_dir=pack.parent).state_dict(), weights(trained.run))


def test_a_pack_predicts_like_its_run_with_only_its_requirements(pack, trained, tmp_path):
    table = write_rows(tmp_path / "test.csv", [row for row in trained.rows if row["fold"] == "0"][:3])
    options = "--config_file", pack / "configs" / "inference.json", "--dataset_dir", table, "--output_dir", "monai"
    clean_python(pack, tmp_path)("-m", "monai.bundle", "run", *options)
    sonocad("predict", pack, table, "-o", tmp_path / "ours")
    assert answers(tmp_path / "monai") == answers(tmp_path / "ours") == answers(trained.run)[:3]


def test_code_outside_the_package_cannot_be_packed(trained, tmp_path):
    if trained.bundle in SHIPPED:
        pytest.skip("its code is in the package")
    assert "holds only sonocad's code" in sonocad("pack", trained.run, "-o", tmp_path / "packs", status=2)
    assert "no neural network" in sonocad("onnx", trained.run, "-o", tmp_path / "onnx", status=2)
    assert not list(tmp_path.iterdir())


def grey(image, size):
    return standardise(resize(image[0, :1], size))[None]


def generalist(model, image):
    passes = ("scan", "finder", model.coarse, model.scan_size), ("crop", "refiner", model.fine, model.crop_size)
    for view, name, decoders, side in passes:
        pixels = resize(image[0, :1], (side, side)).byte()
        tokens = model.encoder.runner(side, "float32")(pixels.numpy())
        yield f"{view}_encoder", pixels, [tokens]
        patches = tokens[:, 1:].unflatten(1, (side // 14, side // 14))
        components = 16 * decoders.projection(patches)
        centred = components - components.mean((1, 2), keepdim=True)
        yield name, patches, [decoders(centred.expand(3, -1, -1, -1, -1)).mean(0)]


def synovitis(model, image):
    for size in model.image_size, (75, 101):
        boxes, scores = model.detector(grey(image, size)[0])
        assert len(boxes)
        yield "detector", grey(image, size), [boxes, scores]
    yield "grader", grey(image, model.window_size), [model(grey(image, model.window_size))["logits"]]


def parotid(model, image):
    features = model.in_own_units(*model.measure(image[0]))[None]
    yield "belief_network", features, [model.predict(image[0])["logits"]]


def breast(model, image):
    yield "autoencoder", grey(image, model.image_size), model.autoencoder(grey(image, model.image_size))


def as_declared(model, image):
    """For a model that is one network on the preprocessed image. Of others, only that the export equals `run`."""
    for name, network in model.networks().items():
        values = network.example(seed=7) if model.staged else image
        outputs = (network.run if model.staged else model)(values)
        outputs = outputs.values() if isinstance(outputs, dict) else outputs
        yield name, values, [outputs] if isinstance(outputs, torch.Tensor) else outputs


PASSES = {
    "breast": breast,
    "generalist": generalist,
    "parotid_mri": parotid,
    "salivary_tumor": lambda model, image: [("classifier", image, [model.predict(image[0], mirror=False)["logits"]])],
    "synovitis": synovitis,
}
"""For each network: its name, its input as the manifest describes it, and what the model itself makes of that."""


@torch.no_grad()
def test_each_network_matches_pytorch_under_onnx_runtime(run, trained, tmp_path):
    if not open_model(run).networks():
        pytest.skip("it has no network")
    sonocad("onnx", run, "-o", tmp_path)
    exported, (parts, images) = sessions(tmp_path), preprocessed(run, trained.unseen, 3)
    passes = [one for image in images for one in PASSES.get(trained.bundle.name, as_declared)(parts["network"], image)]
    assert {name for name, _, _ in passes} == exported.keys()
    for name, values, expected in passes:
        torch.testing.assert_close(exported[name](values), list(expected), atol=1e-3, rtol=1e-4)
    manifest = read_json(tmp_path / "manifest.json")
    steps = [type(step).__name__ for step in parts["preprocessing"].transforms]
    assert [step.partition(":")[0].rpartition(".")[2] for step in manifest["outside_before"]] == steps
