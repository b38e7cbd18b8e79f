"""What has changed in this study since run format 1."""

from sonocad.bundle.locate import SHIPPED
from sonocad.bundle.migration import Content, Migration
from sonocad.files import read_json

_OLD, _NEW = "sonocad.training.generalist", "sonocad.studies.generalist"
_RENAMED_ARGUMENTS = {"bench": "data", "part": "decoder"}


def _inference(config: Content) -> Content:
    if "inferer" not in config:
        return config
    return config | {"inferer": config["inferer"] | {"engine": "@engine"}}


def _train(config: Content) -> Content:
    """Format 1 had a function list the stages. No setting could change that list, so today's takes its place."""
    if isinstance(config["stages"], list):
        return config
    today = read_json(SHIPPED / "generalist" / "configs" / "train.json")
    items = "tunes", "outlines", "stages", "stage", "training_set", "fit_projection"
    return _inference(config) | {item: today[item] for item in items}


MIGRATION = Migration(
    targets={
        "DataLoader": "sonocad.training.ShardedDataLoader",
        "sonocad.networks.generalist.Generalist": f"{_NEW}.model.Generalist",
        "sonocad.networks.generalist.GeneralistInferer": f"{_NEW}.inferer.GeneralistInferer",
        f"{_OLD}.DecoderLoss": f"{_NEW}.decoder_training.DecoderLoss",
        f"{_OLD}.MemberBatches": f"{_NEW}.decoder_training.MemberBatches",
        f"{_OLD}.TuningViews": f"{_NEW}.tuning.TuningViews",
        f"{_OLD}.fit_heads": f"{_NEW}.head_training.fit_heads",
    },
    arguments={
        f"{_NEW}.{target}": _RENAMED_ARGUMENTS
        for target in ("decoder_training.MemberBatches", "tuning.TuningViews", "head_training.fit_heads")
    },
    items={"bench": "training_set"},
    expressions={"@stage#part": "@stage#decoder"},
    tensors={
        "finder": "coarse",
        "refiner": "fine",
        "judge": "candidate_head",
        "verdict": "fusion",
        "scene_expert": "scan_head",
        "crop_expert": "crop_head",
        "usual": "novelty",
    },
    added={"train": {"engine": "auto"}, "inference": {"engine": "auto"}},
    files={"train": _train, "inference": _inference, "model": _inference},
)
