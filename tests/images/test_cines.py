import pytest

from sonocad.cohort import Case, Task
from sonocad.inference import Prediction, readings

TASK = Task(classes=("benign", "malignant", "normal"), positive="malignant")


def summed_up(*frames):
    """Each frame is (probabilities, mask area)."""
    cases = [Case(name="a", image="a", where="", frame=frame) for frame in range(len(frames))]
    said = [Prediction(probabilities=p, mask_area=area, threshold=0.4) for p, area in frames]
    (reading,) = readings(cases, said, TASK)
    return reading.summary.predicted, reading.summary.probabilities, reading.key[0].frame


def test_a_lesion_that_a_sweep_passes_briefly_decides():
    frames = *[([0, 0, 1], 0)] * 20, ([0.6, 0.3, 0.1], 90), ([0.4, 0.5, 0.1], 40)
    assert summed_up(*frames) == ("malignant", pytest.approx([0.5, 0.4, 0.1]), 20)


@pytest.mark.parametrize("area", [0, None])
def test_without_findings_all_frames_count(area):
    frames = ([0.1, 0, 0.9], area), ([0.1, 0.4, 0.5], area)
    assert summed_up(*frames) == ("normal", pytest.approx([0.1, 0.2, 0.7]), 1)
