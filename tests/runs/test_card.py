import shutil

import pytest

from sonocad.bundle import Config
from sonocad.bundle.locate import READY
from sonocad.networks import Model
from sonocad.runs.card import method_name
from sonocad.runs.record import export_bundle
from tests.support import ROOT, read_json


@pytest.mark.parametrize("source", [READY / "breast-lesion", ROOT / "bundles" / "generalist"], ids=["ready", "bundle"])
def test_a_card_describes_its_own_run_alone(source, tmp_path):
    class Outliner(Model):
        outputs = frozenset({"mask"})

    earlier, run = (
        shutil.copytree(source, tmp_path / "earlier", ignore=shutil.ignore_patterns("*.pt")),
        tmp_path / "run",
    )
    (earlier / "docs" / "data_license.txt").write_text("Source: BUSI")
    run.mkdir()
    dice = {"value": 0.612, "low": 0.5, "high": 0.7, "n": 40}
    metrics = {"images": 40, "simulated": False, "outlines": {"figures": {"lesion_dice": dice}}}
    config = Config.load(earlier, "train")
    export_bundle(config, Outliner(), metrics, run)
    everything = " ".join(file.read_text(encoding="utf-8") for file in run.rglob("*") if file.is_file()).lower()
    assert [word for word in ("busi ", "busi:", "breast", "0.956", "al-dhabyani") if word in everything] == []
    assert "| Dice | 0.612 | 0.500 to 0.700 | 40 |" in (run / "docs" / "README.md").read_text(encoding="utf-8")
    assert read_json(run / "configs" / "metadata.json")["name"] == method_name(config) == "generalist"
