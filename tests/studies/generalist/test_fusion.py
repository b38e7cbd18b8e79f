import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sonocad.cohort import Task
from sonocad.networks.decision import call
from sonocad.studies.generalist.fusion import doubt_normal

LOGITS, THRESHOLDS = st.lists(st.floats(-12, 12), min_size=3, max_size=3), st.floats(0.05, 0.95)


@pytest.mark.parametrize(
    ("classes", "positive"),
    [("normal benign malignant", "malignant"), ("normal lesion", "lesion"), ("none a b", None), ("none a b", "b")],
)
@given(LOGITS, THRESHOLDS)
def test_an_unfamiliar_scan_is_never_called_the_class_without_a_lesion(classes, positive, logits, threshold):
    task = Task(classes=tuple(classes.split()), positive=positive)
    before = torch.tensor(logits[: len(task.classes)]).softmax(0)
    after = doubt_normal(before, task, empty=0, threshold=threshold)
    assert call(after.numpy(), task=task, threshold=threshold) != 0
    torch.testing.assert_close(after[1:] / (1 - after[0]), before[1:] / before[1:].sum())


@given(LOGITS, THRESHOLDS)
def test_without_outlines_the_doubt_leaves_the_call_standing(logits, threshold):
    task, before = Task(classes=("0", "1"), positive="1"), torch.tensor(logits[:2]).softmax(0)
    after = doubt_normal(before, task, empty=-1, threshold=threshold)
    assert len({call(each.numpy(), task=task, threshold=threshold) for each in (before, after)}) == 1
    assert after[0] <= max(0.65, 1.1 - threshold) + 1e-6
