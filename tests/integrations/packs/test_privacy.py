"""Markers are planted wherever a cohort can say whose it is, and looked for in every byte of what is shared."""

import base64
import json
import shutil
import zipfile

import monai.bundle
import numpy as np
import pytest
import torch
from PIL import Image

from sonocad import heads
from sonocad.integrations.packs.per_case import per_case_numbers
from tests.support import (
    ROOT,
    TINY,
    assert_same_weights,
    movable_rows,
    read_json,
    read_rows,
    sonocad,
    weights,
    write_rows,
)

MARKER = "qzxvmark"
PIXELS = np.frombuffer(MARKER.encode() * 3, np.uint8)


@pytest.fixture(scope="module")
def table(small_cohort, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp(MARKER), []
    for index, row in enumerate(movable_rows(small_cohort)):
        pixels = np.array(Image.open(row["image"]))
        pixels[20, 20 : 20 + len(PIXELS)] = PIXELS
        Image.fromarray(pixels).save(folder / f"{MARKER}{index}.png")
        shutil.copy(row["mask"], folder / f"{MARKER}{index}_mask.png")
        rows.append(
            {
                "image": f"{MARKER}{index}.png",
                "mask": f"{MARKER}{index}_mask.png",
                f"{MARKER}_diagnosis": row["label"],
                "patient": f"{MARKER}-{index // 2}",
                "site": f"{MARKER} hospital {index // 12}",
                f"{MARKER}_ward": f"{MARKER} ward {index // 12}",
                f"{MARKER}_consent": f"{MARKER} given" if index else "none",
                "date": f"1987-{index // 2 + 1:02d}-17",
            }
        )
    return write_rows(folder / f"{MARKER}.csv", rows)


def contents(folder):
    """Every file's name and bytes, those inside zips too. model.pt is itself a zip."""

    def within(name, file):
        with zipfile.ZipFile(file) as archive:
            for inner in archive.namelist():
                yield f"{name}/{inner}", archive.read(inner)
                if inner.endswith(".pt"):
                    yield from within(f"{name}/{inner}", archive.open(inner))

    for file in (file for file in folder.rglob("*") if file.is_file()):
        yield str(file.relative_to(folder)), file.read_bytes()
        if zipfile.is_zipfile(file):
            yield from within(file.name, file)


def leaks(folder, run, *more):
    record = read_json(run / "run.json")
    texts = [MARKER, "1987-", "case-0001", str(ROOT), str(run), record["data_fingerprint"], *more]
    texts += read_json(run / "trained_on.json")["digests"]
    texts += [row["p_benign"] for row in read_rows(run / "predictions.csv") if len(row["p_benign"]) > 7]
    secrets = [text.encode(encoding) for text in texts for encoding in ("utf-8", "utf-16-le")]
    secrets += [PIXELS.astype(kind).tobytes() for kind in (np.float32, np.float64)]
    secrets += [base64.b64encode(PIXELS.tobytes()), b"\x89PNG\r\n\x1a\n"]
    return [name for name, data in contents(folder) if MARKER in name or any(secret in data for secret in secrets)]


@pytest.mark.parametrize("split", [f"hold_out={MARKER}_ward", "test_from=1987-09-01"])
def test_nothing_of_the_cohort_is_in_a_pack_or_an_export(split, table, tmp_path):
    run, where = tmp_path / MARKER / "run", f"--where={MARKER}_consent={MARKER} given"
    sonocad("train", "gss", table, "-o", run, f"--label={MARKER}_diagnosis", where, f"--set={split}", *TINY)
    (run / "docs" / "notes.txt").write_text(MARKER)
    (run / "configs" / "mine.json").write_text(json.dumps({"dataset_dir": str(table)}))
    assert {"run.json", "metrics.json", "predictions.csv", "trained_on.json"} <= set(leaks(run, run))
    sonocad("pack", run, "-o", tmp_path / "shared")
    sonocad("onnx", run, "-o", tmp_path / "shared" / "onnx")
    assert not leaks(tmp_path / "shared", run, str(tmp_path))


def test_nor_of_a_model_trained_in_its_bundles_folder_with_edited_configs(table, tmp_path):
    bundle = shutil.copytree(ROOT / "bundles" / "gss", tmp_path / "gss")
    edits = {"dataset_dir": str(table), "label": f"{MARKER}_diagnosis", "run_name": MARKER, "bundle_root": str(bundle)}
    for file in (bundle / "configs" / f"{name}.json" for name in ("train", "evaluate")):
        file.write_text(json.dumps(read_json(file) | edits))
    monai.bundle.run(config_file=str(bundle / "configs" / "train.json"), epochs=2, image_size=32, filters=2)
    sonocad("pack", bundle, "-o", tmp_path / "shared")
    assert not leaks(tmp_path / "shared", bundle, str(tmp_path))
    assert_same_weights(monai.bundle.load("gss", bundle_dir=tmp_path / "shared").state_dict(), weights(bundle))
    declared = read_json(tmp_path / "shared" / "gss" / "configs" / "metadata.json")["network_data_format"]
    assert declared["inputs"]["image"]["spatial_shape"] == [32, 32]


@pytest.mark.parametrize("path", ["/home/someone/weights.pt", "$open('/data/a.txt')", "C:\\scans", "~/scans"])
def test_a_path_elsewhere_in_a_config_is_refused(path, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    file = run / "configs" / "train.json"
    file.write_text(json.dumps(read_json(file) | {"extra": {"files": [path]}}))
    assert "train.json#extra#files#0 holds a path" in sonocad("pack", run, "-o", tmp_path / "shared", status=2)


def test_heads_that_keep_a_training_row_are_all_named():
    rows = torch.randn(40, 16, generator=torch.Generator().manual_seed(0)).double()
    labels = (rows[:, 0] > 0).long()
    model = torch.nn.ModuleDict({"reduction": heads.Reduction(), "kernel": heads.KernelRidge(16, 1)})
    model.update({kind: heads.Classifier(2) for kind in ("forest", "svm", "logistic")})
    model["reduction"].fit(rows, labels, components=2)
    model["kernel"].fit(rows, labels[:, None].float(), weights=torch.ones(16))
    for kind in "forest", "svm", "logistic":
        model[kind].fit(rows, labels, kind, groups=range(40), seed=0)
    named = {sentence.split("`")[1] for sentence in per_case_numbers(model)}
    assert named == {"reduction.scaler", "reduction.embedding", "kernel", "forest.forest", "svm.svm"}
    # The card's claim about kernel heads: some centres are single rows.
    assert torch.cdist(model["kernel"].centres[:20].double(), model["kernel"].projection(rows).double()).min() < 1e-5


def test_an_unknown_head_is_assumed_to_keep_cases():
    head = heads.Fitted()
    head.declare("rows")
    assert not list(per_case_numbers(head))
    head.store(rows=torch.ones(3, 2))
    assert "may keep" in next(per_case_numbers(head))
