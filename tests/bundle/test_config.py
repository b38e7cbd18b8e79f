import json
from typing import get_args

import pytest
from monai.bundle import ConfigParser

from sonocad.bundle import Config, locate_bundle
from sonocad.cohort.case import Region
from sonocad.errors import Refusal
from tests.support import ROOT

GSS = locate_bundle("gss")


def load(**overrides):
    return Config.load(GSS, "train", overrides=overrides)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("epohcs", 5, "no setting 'epohcs'. Did you mean 'epochs'?"),
        ("train#trainer#max_epohcs", 5, "Did you mean 'max_epochs'?"),
        ("train#datasett", 5, "Did you mean 'dataset'?"),
        ("trian#trainer#max_epochs", 5, "no setting 'trian#trainer#max_epochs'"),
        ("epochs", "many", "'epochs' is 'many'. It must be a whole number"),
        ("epochs", 0, "whole number from 1"),
        ("scheme", "both", "two_phase_class"),
        ("overwrite", "perhaps", "true or false"),
        ("folds", "x", "fold numbers"),
        ("device", "cuda:99", "not available here"),
        ("stage", {}, "cannot be set"),
    ],
)
def test_a_bad_setting_is_named(key, value, message):
    with pytest.raises(Refusal) as refused:
        load(**{key: value})
    (problem,) = refused.value.problems
    assert message in problem


def test_values_are_read_as_the_user_meant_them():
    config = load(overwrite="false", mirror="False", label=1, positive=0, folds=(0, 1), drop=2, epochs=5.0)
    values = [config[key] for key in ("overwrite", "mirror", "label", "positive", "folds", "drop", "epochs")]
    assert values == [False, False, "1", "0", [0, 1], ["2"], 5]
    assert load(folds=0)["folds"] == [0]


def test_monais_tools_and_overlays_may_add_what_they_use():
    additions = {"experiment_name": "x", "tracking_uri": "y", "decay": 0.1, "optimizer#weight_decay": "@decay"}
    config = load(**additions, **{"train#trainer#epoch_length": 3})
    assert (config["decay"], config["train"]["trainer"]["epoch_length"]) == (0.1, 3)


def test_the_users_text_is_never_evaluated():
    components = load(label="$1/0", positive="%missing", dataset_dir="@here#1").build()
    assert str(components["dataset_dir"]) == "@here#1"
    assert components["label"] is None


def test_the_paper_overlay_restores_the_published_schedule():
    config = Config.load(GSS, "train", overlays=["paper"])
    stages = config.build(device="cpu")["stages"]
    assert [(stage["tasks"], stage["epochs"]) for stage in stages if "tasks" in stage] == [
        (("class", "mask"), 200),
        (("class",), 600),
    ]


def test_unknown_names_list_the_choices():
    with pytest.raises(Refusal, match=r"one of: .*gss"):
        locate_bundle("gs")
    with pytest.raises(Refusal, match=r"no config 'papers'.*paper"):
        Config.load(GSS, "train", overlays=["papers"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["mine.json", "mine.yaml"])
def test_an_overlay_is_read_as_an_editor_saves_it(tmp_path, name, encoding):
    (tmp_path / name).write_text('{"positive": "bösartig", "simulated#patients": 7}', encoding)
    config = Config.load(ROOT / "bundles" / "gss", "train", overlays=[tmp_path / name])
    assert (config["positive"], config["simulated"]["patients"]) == ("bösartig", 7)


def test_overlays_merge_as_monai_merges_them(tmp_path):
    overlay = {
        "+train#handlers": [{"_target_": "StatsHandler"}],
        "+optimizer": {"eps": 0.001},
        "preprocessing::transforms::4#keys": ["image"],
        "epochs": 3,
    }
    (tmp_path / "mine.json").write_text(json.dumps(overlay))
    expected = ConfigParser.load_config_files([GSS / "configs" / "train.json", tmp_path / "mine.json"])
    assert Config.load(GSS, "train", overlays=[tmp_path / "mine.json"]).content == expected


def test_a_commands_preset_gives_way_to_an_overlay_that_repeats_the_files_value(tmp_path):
    (tmp_path / "mine.json").write_text('{"folds": "first"}')
    assert Config.load(GSS, "train", presets={"folds": "all"})["folds"] == "all"
    assert Config.load(GSS, "train", presets={"folds": "all"}, overlays=[tmp_path / "mine.json"])["folds"] == "first"


def test_every_kind_of_region_is_a_valid_setting():
    assert [load(region=region).region for region in get_args(Region)] == list(get_args(Region))
