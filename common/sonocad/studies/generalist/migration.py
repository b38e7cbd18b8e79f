"""What has changed in this study since run format 1."""

from sonocad.bundle.migration import Migration

MIGRATION = Migration(
    targets={
        "sonocad.networks.generalist.Generalist": "sonocad.studies.generalist.model.Generalist",
        "sonocad.networks.generalist.GeneralistInferer": "sonocad.studies.generalist.inferer.GeneralistInferer",
        "sonocad.training.generalist.Bench.shared": "sonocad.studies.generalist.training_set.Bench.shared",
        "sonocad.training.generalist.DecoderLoss": "sonocad.studies.generalist.decoder_training.DecoderLoss",
        "sonocad.training.generalist.MemberBatches": "sonocad.studies.generalist.decoder_training.MemberBatches",
        "sonocad.training.generalist.TuningViews": "sonocad.studies.generalist.tuning.TuningViews",
        "sonocad.training.generalist.fit_heads": "sonocad.studies.generalist.head_training.fit_heads",
        "sonocad.training.generalist.stages": "sonocad.studies.generalist.stages.stages",
    },
)
