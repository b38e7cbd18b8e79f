"""What has changed in this study since run format 1."""

from typing import Any

from sonocad.bundle.migration import Content, Migration


def _state(state: Content, network: Any) -> Content:
    """The U-Net inside the radiomics model holds a placeholder for a task, and a task now has one more field."""
    return state | {name: tensor for name, tensor in network.state_dict().items() if name == "segmenter.task_json"}


MIGRATION = Migration(
    targets={
        "sonocad.networks.GssNet": "sonocad.studies.gss.model.GssNet",
        "sonocad.networks.gss_radiomics.GssRadiomics": "sonocad.studies.gss.radiomics_model.GssRadiomics",
        "sonocad.training.gss_radiomics.fit_radiomics": "sonocad.studies.gss.radiomics_training.fit_radiomics",
    },
    state=_state,
)
