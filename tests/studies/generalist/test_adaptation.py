"""What a model inherits. The command is tested with the workflows."""

import pytest
import torch

from sonocad.cohort import Task
from sonocad.errors import Refusal
from sonocad.networks import task_sizes
from sonocad.studies.generalist.fusion import Evidence
from sonocad.studies.generalist.model import Generalist
from tests.support import ROOT, read_json

CONFIG = read_json(ROOT / "bundles" / "generalist" / "configs" / "train.json")
LABELS, MASKS = Task(classes=("benign", "malignant"), positive="malignant"), Task(masks=True)
BOTH = Task(classes=LABELS.classes, positive="malignant", masks=True)


def model(task, sizes=None):
    backbone = {name: CONFIG[name] for name in ("backbone", "backbone_sha256")}
    built = Generalist(**backbone, blocks=[0], scan_size=56, crop_size=56, width=4, sizes=sizes or task_sizes(task))
    built.set_task(task)
    return built


def answers(network, views):
    features = network.fusion.shapes.scan_features
    evidence = Evidence(views[..., :features], torch.ones(3, 3 * 384 + 8), torch.zeros(3), torch.zeros(3).bool())
    return network.fusion([heads.scores(evidence) for heads in network.fusion.cohorts], evidence)


@pytest.mark.parametrize(("task", "local"), [(BOTH, LABELS), (LABELS, MASKS), (MASKS, LABELS)])
def test_before_it_learns_it_answers_as_its_start_did_and_it_reloads(task, local):
    torch.manual_seed(0)
    start, views = model(task), torch.randn(3, 2, 5 * 384)
    for name, tensor in start.fusion.named_buffers():
        if name.endswith(("weights", "bias", "axes")):
            tensor.normal_(0, 0.01 if name.endswith("axes") else 1)
    assert start.adapted_task(local) == BOTH
    adapted = model(BOTH)
    adapted.start_from(start)
    for before, after in zip(answers(start, views), answers(adapted, views), strict=True):
        if before.numel():
            assert torch.allclose(before, after, atol=1e-5)
    assert bool(adapted.inherited_decoders) == task.masks
    model(BOTH, adapted.fitted_sizes()).load_state_dict(adapted.state_dict())


def test_a_class_or_a_structure_that_the_start_lacks_is_refused():
    with pytest.raises(Refusal, match="no class 'cyst'"):
        model(BOTH).adapted_task(Task(classes=("Benign", "cyst")))
    with pytest.raises(Refusal, match="outlines one target"):
        model(BOTH).adapted_task(Task(masks=True, structures=("nerve", "vessel")))
