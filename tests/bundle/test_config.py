import pytest

from sonocad.bundle import Config, locate_bundle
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
    (problem,) = load(**{key: value}).problems
    assert message in problem


def test_values_are_read_as_the_user_meant_them():
    config = load(overwrite="false", mirror="False", label=1, positive=0, folds=(0, 1), drop=2, epochs=5.0)
    assert config.problems == ()
    values = [config[key] for key in ("overwrite", "mirror", "label", "positive", "folds", "drop", "epochs")]
    assert values == [False, False, "1", "0", [0, 1], ["2"], 5]
    assert load(folds=0)["folds"] == [0]


def test_hosts_and_overlays_may_add_what_they_use():
    additions = {"experiment_name": "x", "tracking_uri": "y", "decay": 0.1, "optimizer#weight_decay": "@decay"}
    assert load(**additions, **{"train#trainer#epoch_length": 3}).problems == ()


def test_the_users_text_is_never_evaluated():
    components = load(label="$1/0", positive="%missing", dataset_dir="@here#1").build()
    assert str(components["dataset_dir"]) == "@here#1"
    assert components["label"] is None


def test_the_paper_overlay_restores_the_published_schedule():
    config = Config.load(GSS, "train", overlays=["paper"])
    assert config.problems == ()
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
