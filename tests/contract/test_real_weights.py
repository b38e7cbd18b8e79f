"""Every bundle trains with the networks that its default config and each overlay name, and their real weights."""

from unittest import mock

import pytest
import torch
import torchvision

from sonocad.bundle import Config
from sonocad.cohort import Split, define_task, read_cohort
from sonocad.errors import Refusal
from sonocad.networks.backbones import BACKBONES
from sonocad.networks.pretrained import PINNED, load_pretrained
from sonocad.progress import silent
from sonocad.training import Fit, Trainer, fit_model
from sonocad.workflows.examine import audit_cases, open_cases
from tests.contract.bundles import SHIPPED

# These shorten the work, and leave every choice of a network as it is.
SHORT = {
    **dict.fromkeys(("epochs", "head_epochs", "detector_epochs", "finder_epochs", "refiner_epochs"), 1),
    **dict.fromkeys(("tuning_epochs", "least_steps", "trials", "finalists", "views"), 1),
    "batch_size": 2,
    "detector_batch_size": 2,
    "image_size": [80, 80],
    "window_size": [80, 80],
    "scan_size": 56,
    "crop_size": 56,
    "forest": {"n_estimators": [2]},
    "radiomics": {"bin_width": 25},
    "resolutions": [64],
    "bin_widths": [25],
    "scalers": ["standard"],
    "selectors": ["all"],
    "classifiers": ["logistic"],
}
# multi_gpu_train changes no network, and has tests of its own.
NO_OVERLAYS = {"inference", "evaluate", "metadata", "multi_gpu_train"}
CONFIGS = [file for bundle in SHIPPED for file in sorted(bundle.glob("configs/*.json")) if file.stem not in NO_OVERLAYS]


@pytest.fixture(scope="module")
def cases(small_cohort):
    cohort = read_cohort(small_cohort)
    open_cases(cohort, "none", training=True)
    audit_cases(cohort)
    labels = sorted({case.label for case in cohort.cases})
    return [case for label in labels for case in [case for case in cohort.cases if case.label == label][:6:2]]


def can_be_had(backbone):
    """A pinned backbone must load. The others are tried."""
    if backbone in BACKBONES and BACKBONES[backbone].weights not in PINNED:
        try:
            load_pretrained(BACKBONES[backbone].weights)
        except Refusal:
            return False
    return True


def googlenet_weights(*_, **__):
    """Stand-in weights: the real ones are not on the hub, but on a host that CI cannot reach."""
    return torchvision.models.googlenet(init_weights=False).state_dict()


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: f"{file.parents[1].name}/{file.stem}")
def test_each_stage_takes_a_training_step(file, cases, tmp_path):
    config = Config.load(file.parents[1], "train", overlays=[] if file.stem == "train" else [file])
    config = config.updated({key: value for key, value in SHORT.items() if key in config.content} | {"device": "cpu"})
    if "backbones" in config.content:
        config = config.updated({"backbones": list(filter(can_be_had, config["backbones"]))})
        config = config.updated({"most_blocks": min(1, config["most_blocks"])})
    run, gradients = Trainer.run, []

    def one_step(trainer):
        trainer.state.epoch_length = 1
        trained = [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]
        run(trainer)
        gradients.append(any(parameter.grad is not None and parameter.grad.any() for parameter in trained))

    with (
        mock.patch.object(Trainer, "run", one_step),
        mock.patch.object(Fit, "save"),
        mock.patch("torchvision.models._api.load_state_dict_from_url", googlenet_weights),
    ):
        files = {"checkpoint": tmp_path / "fit.pt", "cache_dir": tmp_path}
        fit = fit_model(config, Split(train=cases), define_task(cases), earlier=None, progress=silent, **files)
    assert all(gradients)
    assert gradients or fit.choices
    assert all(torch.isfinite(parameter).all() for parameter in fit.model.parameters())
