"""Several structures, predicted quality and scans out of scope, through every output of a stand-in model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

from sonocad.cohort import read_cohort
from sonocad.errors import ImageError, Refusal
from sonocad.integrations.monai_label.corrections import Corrections
from sonocad.integrations.monai_label.folder import LabelFolder
from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import list_studies
from sonocad.integrations.monai_label.uncertainty import uncertainty
from sonocad.networks import Model
from sonocad.report.overlay import STRUCTURE_COLOURS
from tests.support import read_rows, sonocad, write_rows

STRUCTURES = "--structure", "nerve=9", "--structure", "vessel=4"


class Thresholds(Model):
    outputs = frozenset({"mask"})


def learn_nothing(network, dataset):
    assert all(item["mask"].shape[0] == network.sizes["masks"] == 2 for item in dataset)


def infer(inputs, network):
    """White is nerve, black is vessel, and a bright scan is of another kind."""
    mask = torch.cat([inputs[:, :1] > 250, inputs[:, :1] < 5], 1).float()
    return {"mask": mask, "quality": torch.tensor([0.75]), "out_of_scope": inputs.median()[None] > 170}


def write_scans(folder, seeds, *, foreign=()):
    """The nerve is found exactly. Half of the vessel is, for Dice 2/3 and IoU 1/2."""
    folder.mkdir()
    labels = np.zeros((64, 80), np.uint8)
    labels[10:20, 10:30], labels[30:50, 50:60] = 9, 4
    Image.fromarray(labels).save(folder / "mask.png")
    rows = []
    for seed in seeds:
        scan = np.random.default_rng(seed).integers(40, 140, labels.shape, np.uint8) + 100 * (seed in foreign)
        scan[10:20, 10:30], scan[30:40, 50:60] = 255, 0
        Image.fromarray(scan).save(folder / f"{seed}.png")
        rows.append({"image": f"{seed}.png", "mask": "mask.png", "spacing_mm": 0.5, "fold": seed % 2})
    write_rows(folder / "cases.csv", rows)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("structures")
    configs = shutil.copytree(Path(__file__).parents[1] / "contract/stand_in/configs", folder / "bundle/configs")
    for name in "train", "inference", "evaluate":
        text = (configs / f"{name}.json").read_text()
        for old, new in ("Neighbours", "Thresholds"), ("remember", "learn_nothing"), ("infer", "infer"):
            text = text.replace(f"tests.contract.stand_in.model.{old}", f"{__name__}.{new}")
        added = {} if name == "inference" else {"structures": {}}
        (configs / f"{name}.json").write_text(json.dumps(json.loads(text) | added))
    (configs / "metadata.json").write_text((configs / "metadata.json").read_text().replace(': "required"', ': "none"'))
    data = write_scans(folder / "data", range(8))
    sonocad("train", configs.parent, data, "-o", folder / "run", *STRUCTURES)
    return folder / "run"


def figures_of(folder):
    return json.loads((folder / "metrics.json").read_text())["outlines"]["figures"]


def test_each_structure_has_its_figures(run):
    figures = figures_of(run)
    expected = {"lesion_dice:nerve": 1, "lesion_dice:vessel": 2 / 3, "pooled_iou:vessel": 0.5, "mean_dice": 5 / 6}
    assert {name: figures[name]["value"] for name in expected} == pytest.approx(expected)
    assert all(None not in figures[name].values() for name in expected)
    assert "Dice of vessel: 0.667" in (run / "report.html").read_text()


def test_each_structure_has_its_value_its_colour_and_its_sizes(run):
    row = read_rows(run / "predictions.csv")[0]
    assert np.bincount(np.ravel(Image.open(run / row["mask"])))[1:].tolist() == [200, 100]
    assert [float(row[name]) for name in ("area_mm2_nerve", "area_mm2_vessel", "quality")] == [50, 25, 0.75]
    assert float(row["circumference_mm_vessel"]) == pytest.approx(np.pi * 5.6, rel=0.05)
    assert "area_mm2" not in row
    overlay = Image.open(run / "overlays" / f"{row['case']}.png")
    assert (overlay.getpixel((15, 10)), overlay.getpixel((55, 39))) == STRUCTURE_COLOURS[:2]


def test_a_scan_out_of_scope_gets_no_answer_and_counts_as_a_miss(run, tmp_path):
    data = write_scans(tmp_path / "data", range(10, 14), foreign=[13])
    sonocad("evaluate", run, data, "-o", tmp_path / "a", status=1)
    row = read_rows(tmp_path / "a/predictions.csv")[-1]
    assert (row["mask"], row["quality"]) == ("", "") and "--set check_scope=false" in row["error"]
    metrics = json.loads((tmp_path / "a/metrics.json").read_text())
    assert (metrics["out_of_scope"], metrics["failed"], metrics["excluded"]) == (1, 0, 0)
    figures = figures_of(tmp_path / "a")
    assert (figures["lesion_dice:nerve"]["value"], figures["pooled_iou:vessel"]["value"]) == (3 / 4, 3 / 8)
    assert "no answer for 1 of 4 images" in (tmp_path / "a/report.html").read_text()

    sonocad("compare", tmp_path / "a", shutil.copytree(tmp_path / "a", tmp_path / "b"), "-o", tmp_path / "c")
    assert "Pooled IoU of vessel" in (tmp_path / "c/report.html").read_text()
    with pytest.raises(ImageError, match="not the kind of scan"):
        ServedModel(run).predict(read_cohort(data).cases[-1])


def test_the_label_app_keeps_the_structures_apart(run, tmp_path):
    model = ServedModel(run)
    studies = list_studies(write_scans(tmp_path / "data", [20]), model.config)
    (case,) = studies.values()
    prediction, mask = model.predict(case)
    assert (model.segments, np.unique(mask).tolist()) == ({"nerve": 1, "vessel": 2}, [0, 1, 2])
    assert (model.describe(case, prediction)["quality"], uncertainty(model, case)) == (0.75, 0.25)

    (tmp_path / "labels").mkdir()
    corrections = Corrections(LabelFolder(tmp_path / "labels"), studies, model)

    def stored():
        return np.asarray(Image.open(corrections.corrected(case.name).masks[0]))

    assert np.bincount(stored().ravel())[1:].tolist() == [200, 200]
    swapped = np.array([0, 2, 1], np.uint8)[mask]
    Image.fromarray(swapped).save(upload := tmp_path / "upload.png")
    corrections.save(case, upload, {"label_info": [{"name": "Vessel", "idx": 1}, {"name": "nerve", "idx": 2}]})
    np.testing.assert_array_equal(stored(), mask)
    with pytest.raises(Refusal, match="label '2', which is no structure's"):
        corrections.save(case, upload, {"label_info": [{"name": "vessel", "idx": 1}, {"name": "bone", "idx": 2}]})

    segmentation = sitk.GetImageFromArray(swapped[None])
    for index, name in enumerate(("vessel", "nerve")):
        for key, value in {"ID": name, "Name": name, "Layer": 0, "LabelValue": index + 1}.items():
            segmentation.SetMetaData(f"Segment{index}_{key}", str(value))
    segmentation.SetSpacing((0.5, 0.5, 1))
    sitk.WriteImage(segmentation, upload := tmp_path / "upload.seg.nrrd")
    corrections.remove(case.name)
    corrections.save(case, upload, {})
    np.testing.assert_array_equal(stored(), mask)
