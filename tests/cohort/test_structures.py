import json

import numpy as np
import pytest
import torch
from PIL import Image

from sonocad.bundle import Config, locate_bundle
from sonocad.cohort import DataOptions, define_task, inspect_cohort, read_cohort
from sonocad.cohort.structures import model_structures, undrawn_structures
from sonocad.errors import ImageError, Refusal
from sonocad.images import load_mask
from sonocad.transforms import LoadScand, RestoreGridd, reference_mask

BOTH = {"vessel": "7", "nerve": "1"}


@pytest.fixture
def folder(tmp_path):
    labels = np.zeros((64, 80), np.uint8)
    labels[10:20, 10:30], labels[40:50, 50:60] = 1, 7
    Image.fromarray(labels).save(tmp_path / "mask.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, labels.shape, np.uint8)).save(tmp_path / "scan.png")
    (tmp_path / "cases.csv").write_text("image,mask\nscan.png,mask.png\n")
    return tmp_path


def opened(folder, **options):
    cohort = read_cohort(folder, DataOptions(**options))
    inspect_cohort(cohort, read_mask=reference_mask)
    return cohort


def test_a_training_item_has_a_plane_for_each_structure_in_the_order_given(folder):
    cases = opened(folder, structures=BOTH).cases
    assert define_task(cases).structures == ("vessel", "nerve")
    item = cases[0].inputs() | cases[0].targets()
    assert LoadScand()(item)["mask"].sum((1, 2)).tolist() == [100, 200]
    assert LoadScand()(item | {"mask": []})["mask"].shape == (2, 64, 80)


def test_the_refusal_of_several_labels_proposes_structures(folder):
    assert "--structure first=1 --structure second=7" in opened(folder).cases[0].fault


def test_a_label_that_no_mask_has_is_named(folder):
    (problem,) = undrawn_structures(opened(folder, structures={"nerve": "1", "vessel": "2"}).cases)
    assert "label 2" in problem and "'vessel'" in problem
    assert "--structure" in opened(folder, structures={"nerve": "3", "vessel": "2"}).problems[0]


def test_white_is_not_taken_for_structure_1(tmp_path):
    Image.fromarray(np.pad(np.full((4, 4), 255, np.uint8), 8)).save(tmp_path / "mask.png")
    labels = load_mask([tmp_path / "mask.png"], (20, 20), value={"nerve": "1", "vessel": "255"})
    assert np.unique(labels).tolist() == [0, 2]


@pytest.mark.parametrize("names", [("cyst", "solid"), ("solid", "cyst")])
def test_named_shapes_that_overlap_go_to_the_smaller_one(tmp_path, names):
    shapes = [
        {"label": name, "shape_type": "rectangle", "points": points}
        for name, points in (("Solid", [[10, 10], [15, 15]]), ("Cyst", [[5, 5], [30, 30]]))
    ]
    path = tmp_path / "mask.json"
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 40, "imageWidth": 40}))
    labels = load_mask([path], (40, 40), value={name: name for name in names})
    assert (names[labels[12, 12] - 1], names[labels[25, 25] - 1], labels[2, 2]) == ("solid", "cyst", 0)
    with pytest.raises(ImageError, match="--structure Solid --structure Cyst"):
        load_mask([path], (40, 40))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"structures": BOTH, "mask_value": 1}, "Give one of them"),
        ({"structures": {"a": "1", "b": "0x01"}}, "the label 1"),
        ({"structures": {"a": "1", "A": "2"}}, "the name a"),
        ({"structures": {"a": ""}}, "a name and a label"),
    ],
)
def test_structures_that_cannot_be_told_apart_are_refused(folder, options, words):
    with pytest.raises(Refusal, match=words):
        read_cohort(folder, DataOptions(**options))


def test_a_model_keeps_its_order_and_remembers_the_labels():
    assert list(model_structures(("vessel", "nerve"), {"Nerve": "9"}, BOTH).items()) == [
        ("vessel", "7"),
        ("nerve", "9"),
    ]
    with pytest.raises(Refusal, match="no structure 'bone'"):
        model_structures(("nerve",), {"bone": "1"}, {})
    with pytest.raises(Refusal, match="--mask-value"):
        model_structures((), BOTH, {})


def test_a_bundle_without_structures_refuses_the_option():
    with pytest.raises(Refusal, match="--structure is only for"):
        Config.load(locate_bundle("breast"), "train", overrides={"structures": BOTH})


def test_each_pixel_goes_to_the_likeliest_structure_above_the_threshold():
    mask = torch.tensor([[[0.9, 0.6, 0.4, 0.1]], [[0.7, 0.8, 0.45, 0.6]]])
    assert RestoreGridd()({"mask": mask, "window": (0, 0, 4, 1), "grid": (1, 4)})["mask"].tolist() == [[[1, 2, 0, 2]]]
