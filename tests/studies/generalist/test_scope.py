import pytest
import torch
from skimage import data

from sonocad.bundle import Config, locate_bundle
from sonocad.studies.generalist import scope
from sonocad.studies.generalist.encoder import Encoder
from sonocad.studies.generalist.features import FeatureExtractor
from sonocad.studies.generalist.views import PreparedScan
from tests.support import read_rows


@pytest.fixture(scope="module")
def rows(shared_data):
    """Scans of fold 0, which the classifier of kinds has not been fitted to."""
    preprocess = Config.load(locate_bundle("generalist"), "inference").build()["preprocessing"]
    encoder = Encoder(name=scope.BACKBONE, sha256=scope.BACKBONE_SHA256, blocks=scope.BLOCKS)
    scans = {"photograph": [PreparedScan(data.camera())]}
    for name in "ddti", "hc18", "brain_t1":
        files = [row["image"] for row in read_rows(shared_data / name / "cases.csv") if row["fold"] == "0"][:3]
        scans[name] = [PreparedScan.of(preprocess({"image": shared_data / name / file})["image"]) for file in files]
    extract = FeatureExtractor(encoder, engine="auto")
    views = {name: [(scan, scan.whole_views(scope.SIDE, 1)[0]) for scan in own] for name, own in scans.items()}
    return {name: torch.stack(list(map(scope.describe_kind, extract(own)))) for name, own in views.items()}


def test_a_model_takes_the_kinds_that_it_was_trained_or_adapted_on_and_no_others(rows):
    def refused():
        return {name for name, own in rows.items() if model(own).any()}

    (model := scope.Scope()).fit(rows["ddti"][:2])
    assert refused() == {"hc18", "brain_t1", "photograph"}
    model.fit(rows["brain_t1"][:2])
    assert refused() - {"photograph"} == {"hc18"}
    model.fit(rows["photograph"])
    assert refused() == {"hc18"}
