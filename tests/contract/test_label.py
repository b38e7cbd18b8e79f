import numpy as np

from sonocad.integrations.monai_label.served import ServedModel
from sonocad.integrations.monai_label.studies import list_studies
from sonocad.integrations.monai_label.uncertainty import uncertainty
from tests.support import movable_rows, read_mask, read_rows, sonocad, write_rows


def test_the_labelling_app_answers_as_predict_does(trained, tmp_path):
    (studies := tmp_path / "studies").mkdir()
    write_rows(studies / "cases.csv", movable_rows(trained.unseen)[:2])
    sonocad("predict", trained.run, studies, "-o", tmp_path / "out")
    served = ServedModel(trained.run)
    cases = list_studies(studies, served.config).values()
    for case, row in zip(cases, read_rows(tmp_path / "out" / "predictions.csv"), strict=True):
        prediction, mask = served.predict(case)
        assert (prediction.predicted or "", " ".join(map(str, prediction.box or ()))) == (row["predicted"], row["box"])
        assert np.array_equal(mask, read_mask(tmp_path / "out" / row["mask"])) if row["mask"] else mask is None
        assert 0 <= uncertainty(served, case) <= 1 + 1e-9
