"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Migration

MIGRATION = Migration(
    targets={
        "sonocad.networks.transfer.TransferNet": "sonocad.studies.salivary_tumor.model.TransferNet",
        "sonocad.training.unfreezing.Unfreezing": "sonocad.studies.salivary_tumor.unfreezing.Unfreezing",
    },
)
