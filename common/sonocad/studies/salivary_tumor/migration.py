"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Content, Migration


def _train(config: Content) -> Content:
    """The search used to give the list of stages."""
    epochs = "(head_epochs=@head_epochs, epochs=@epochs)"
    if config.get("stages") != f"$@search.stages{epochs}":
        return config
    job = {"before": "begin", "job": "train#trainer", "after": "end"}
    stages = [
        {"name": "{candidate}, inner fold {trial}", "for_each": f"$@search.screening{epochs}", **job},
        {"name": "{candidate}, inner fold {trial}", "for_each": f"$@search.unfreezing{epochs}", **job},
        {"name": "{candidate}, all rows", "for_each": f"$@search.refit{epochs}", **job},
        {"name": "calibration", "job": "calibration", "cost": 0},
    ]
    return config | {"stages": stages}


MIGRATION = Migration(
    targets={
        "sonocad.networks.transfer.TransferNet": "sonocad.studies.salivary_tumor.model.TransferNet",
        "sonocad.training.unfreezing.Unfreezing": "sonocad.studies.salivary_tumor.unfreezing.Unfreezing",
    },
    files={"train": _train},
)
