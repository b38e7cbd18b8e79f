"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Migration

MIGRATION = Migration(
    targets={
        "sonocad.networks.synovitis.SynovitisModel": "sonocad.studies.synovitis.model.SynovitisModel",
        "sonocad.training.detection.DetectionInferer": "sonocad.studies.synovitis.detector_training.DetectionInferer",
        "sonocad.training.detection.PrepareBoxes": "sonocad.studies.synovitis.detector_training.PrepareBoxes",
        "sonocad.training.detection.ToBoxesd": "sonocad.studies.synovitis.detector_training.ToBoxesd",
        "sonocad.training.detection.boxed_rows": "sonocad.studies.synovitis.detector_training.boxed_rows",
        "sonocad.training.detection.start_detector": "sonocad.studies.synovitis.detector_training.start_detector",
        "sonocad.training.detection.summed_loss": "sonocad.studies.synovitis.detector_training.summed_loss",
        "sonocad.training.twelvefold.Twelvefold": "sonocad.studies.synovitis.augmentation.Twelvefold",
        "sonocad.training.twelvefold.start_grader": "sonocad.studies.synovitis.augmentation.start_grader",
    },
)
