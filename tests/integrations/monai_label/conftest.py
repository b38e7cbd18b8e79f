import pytest

from sonocad.cohort import simulate_cohort
from tests.support import sonocad


@pytest.fixture(scope="session")
def still_run(small_cohort, tmp_path_factory):
    """A gss run, trained just enough that its masks follow the lesion."""
    run = tmp_path_factory.mktemp("stills") / "run"
    settings = "epochs=25 batch_size=2 image_size=32 filters=4 fold_count=2 learning_rate=0.01 validation_share=0"
    sonocad("train", "gss", small_cohort, "-o", run, "--folds=0", *(f"--set={item}" for item in settings.split()))
    return run


@pytest.fixture(scope="session")
def region_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    table = simulate_cohort(folder / "cohort", patients=12, images_per_patient=1, shape=(64, 80))
    options = "--folds=0", "--overlay=quick", "--set=fold_count=2", "--set=classifier=logistic", "--set=denoise=false"
    sonocad("train", "parotid_mri", table, "-o", folder / "run", *options)
    return folder / "run"
