"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Content, Migration

_TWELVEFOLD = "sonocad.studies.synovitis.augmentation.Twelvefold"


def _train(config: Content) -> Content:
    """The grader's dataset used to ask the network for its window."""
    dataset = config.get("train", {}).get("dataset", {})
    if dataset.get("_target_") != _TWELVEFOLD:
        return config
    dataset = {"window_size": "@window_size", "window_margin": "@window_margin"} | dataset
    return config | {"train": config["train"] | {"dataset": dataset}}


MIGRATION = Migration(
    targets={
        "sonocad.training.AuxiliaryLoss": "sonocad.studies.synovitis.loss.AuxiliaryLoss",
        "sonocad.networks.synovitis.SynovitisModel": "sonocad.studies.synovitis.model.SynovitisModel",
        "sonocad.training.detection.DetectionInferer": "sonocad.studies.synovitis.detector_training.DetectionInferer",
        "sonocad.training.detection.PrepareBoxes": "sonocad.studies.synovitis.detector_training.PrepareBoxes",
        "sonocad.training.detection.ToBoxesd": "sonocad.studies.synovitis.detector_training.ToBoxesd",
        "sonocad.training.detection.boxed_rows": "sonocad.studies.synovitis.detector_training.boxed_rows",
        "sonocad.training.detection.start_detector": "sonocad.studies.synovitis.detector_training.start_detector",
        "sonocad.training.detection.summed_loss": "sonocad.studies.synovitis.detector_training.summed_loss",
        "sonocad.training.twelvefold.Twelvefold": _TWELVEFOLD,
        "sonocad.training.twelvefold.start_grader": "sonocad.studies.synovitis.augmentation.start_grader",
    },
    arguments={
        _TWELVEFOLD: {"network": None, "scenes": "scans"},
        "sonocad.studies.synovitis.augmentation.start_grader": {"scenes": "scans"},
    },
    items={"scenes": "scans"},
    files={"train": _train},
)
