"""What has changed in this study since run format 1."""

from typing import Any

from sonocad.bundle.migration import Content, Migration

_PHASES = {
    "_target_": "sonocad.studies.gss.schedule.plan_phases",
    "network": "@network",
    "epochs": "@epochs",
    "joint_share": "@joint_share",
}
_STAGES = [
    {
        "name": "$@phases[0].name",
        "job": "train#trainer",
        "tasks": "$@phases[0].tasks",
        "epochs": "$@phases[0].epochs",
        "cost": "$@phases[0].cost",
        "when": True,
    },
    {"name": "end of the joint phase", "job": "keep_joint_encoder", "cost": 0, "when": "$len(@phases) == 2"},
    {
        "name": "$@phases[-1].name",
        "job": "train#trainer",
        "tasks": "$@phases[-1].tasks",
        "epochs": "$@phases[-1].epochs",
        "cost": "$@phases[-1].cost",
        "when": "$len(@phases) == 2",
    },
    {"name": "calibration", "job": "calibration", "cost": 0.2},
]


def _train(config: Content) -> Content:
    """The network used to give the list of stages."""
    if config.get("stages") != "$@network.stages(epochs=@epochs, joint_share=@joint_share)":
        return config
    return config | {"phases": _PHASES, "stages": _STAGES}


def _state(state: Content, network: Any) -> Content:
    """The radiomics model has more heads, which stay empty, and the placeholder task of its U-Net one more field."""
    fresh = network.state_dict()
    added = {
        name: tensor for name, tensor in fresh.items() if name.startswith(("file_settings.", "stable.", "combat."))
    }
    return added | state | {name: tensor for name, tensor in fresh.items() if name == "segmenter.task_json"}


MIGRATION = Migration(
    targets={
        "sonocad.transforms.RandEdgeBlendd": "sonocad.studies.gss.augmentation.RandEdgeBlendd",
        "sonocad.networks.MirrorInferer": "sonocad.studies.gss.inferer.MirrorInferer",
        "sonocad.networks.GssNet": "sonocad.studies.gss.model.GssNet",
        "sonocad.networks.gss_radiomics.GssRadiomics": "sonocad.studies.gss.radiomics_model.GssRadiomics",
        "sonocad.training.gss_radiomics.fit_radiomics": "sonocad.studies.gss.radiomics_training.fit_radiomics",
    },
    items={"scenes": "scans"},
    files={"train": _train},
    state=_state,
)
