"""Checks that every model's pack and ONNX export must pass."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from monai.bundle import ckpt_export, verify_net_in_out

from sonocad.bundle import Config
from sonocad.cohort import read_inputs
from sonocad.workflows.regions import find_regions
from tests.support import ROOT, read_json


def preprocessed(folder, table, count):
    """A model's config and objects, and its first scans as batches of one."""
    config = Config.load(folder, "inference")
    parts, cases = config.build(device="cpu"), read_inputs([table])
    find_regions(cases, config.region)
    inputs = [case.inputs(region=config.region) for case in cases if case.roi][:count]
    return parts, [
        torch.as_tensor(parts["preprocessing"](item)["image"]).as_subclass(torch.Tensor)[None] for item in inputs
    ]


def assert_true_shapes(folder, table):
    declared = read_json(folder / "configs" / "metadata.json")["network_data_format"]
    parts, (image,) = preprocessed(folder, table, 1)
    with torch.no_grad():
        given = parts["inferer"](image, parts["network"])
    real = {"image": image, "pred": given.get("logits"), **given}
    assert len(declared["outputs"]) == len(parts["network"].outputs)
    for name, tensor in (declared["inputs"] | declared["outputs"]).items():
        values = real[name].mT if name == "boxes" else real[name]
        shape = [1, tensor["num_channels"], *tensor["spatial_shape"]]
        assert [side if wanted != "*" else "*" for side, wanted in zip(values.shape, shape, strict=True)] == shape, name
        assert str(values.dtype) == f"torch.{tensor['dtype']}", name
        low, high = tensor["value_range"] or (-np.inf, np.inf)
        assert low <= values.min() and values.max() <= high, name
        assert len(tensor["channel_def"]) == tensor["num_channels"]


def assert_true_waivers(pack, table, scratch):
    """Each of the zoo's two optional checks, called as its CI calls them, passes unless the pack waives it."""
    metadata = pack / "configs" / "metadata.json"
    waivers = read_json(metadata)["sonocad"]["waivers"]
    shared = {"net_id": "network_def", "meta_file": str(metadata), "bundle_root": str(pack)}
    shared["config_file"] = str(pack / "configs" / "inference.json")
    assert all(
        f"`{name}`. {reason}" in (pack / "README.md").read_text(encoding="utf-8") for name, reason in waivers.items()
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(pack), *sys.path])
        if "exclude_verify_shape_list" in waivers:
            # It would not help to call the first output `pred`: the forward pass is of another kind.
            first = next(iter(read_json(metadata)["network_data_format"]["outputs"].values()))
            renamed = {"_meta_#network_data_format#outputs#pred": first}
            with pytest.raises((AttributeError, NotImplementedError, RuntimeError, TypeError)):
                verify_net_in_out(**shared, **renamed, device="cpu", any=64)
        else:
            verify_net_in_out(**shared, device="cpu")
        shared |= {"filepath": str(scratch / "model.ts"), "ckpt_file": str(pack / "models" / "model.pt")}
        if "exclude_verify_torchscript_list" in waivers:
            with pytest.raises(ValueError, match="stages outside PyTorch"):
                ckpt_export(**shared)
            return
        ckpt_export(**shared)
    parts, (image,) = preprocessed(pack, table, 1)
    expected = parts["network"](image)
    expected = tuple(expected.values()) if isinstance(expected, dict) else expected
    torch.testing.assert_close(torch.jit.load(scratch / "model.ts")(image), expected, atol=1e-4, rtol=1e-4)


def sessions(folder):
    """By name, each exported network as a function, once its file has been checked against the manifest."""
    found = {}
    for entry in read_json(folder / "manifest.json")["networks"]:
        content = (folder / entry["file"]).read_bytes()
        onnx.checker.check_model(content)
        assert not [path for path in (ROOT, folder, Path(sys.prefix), "site-packages") if str(path).encode() in content]
        session = onnxruntime.InferenceSession(content)
        assert {port.name: port.shape for port in session.get_inputs()} == {
            name: tensor["shape"] for name, tensor in entry["inputs"].items()
        }
        assert [port.name for port in session.get_outputs()] == list(entry["outputs"])
        found[entry["file"].removesuffix(".onnx")] = lambda values, session=session: [
            torch.from_numpy(output) for output in session.run(None, {session.get_inputs()[0].name: values.numpy()})
        ]
    return found
