"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Migration

MIGRATION = Migration(
    targets={
        "sonocad.networks.breast.BreastModel": "sonocad.studies.breast.model.BreastModel",
        "sonocad.training.breast.CrossFit": "sonocad.studies.breast.stages.CrossFit",
        "sonocad.training.breast.fit_forests": "sonocad.studies.breast.stages.fit_forests",
    },
)
