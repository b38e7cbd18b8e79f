from math import log

import pytest
import torch

from sonocad.training import JointLoss


def batch(labels, has_mask):
    outputs = {"logits": torch.zeros(2, 3, requires_grad=True), "mask": torch.zeros(2, 1, 2, 2, requires_grad=True)}
    masks = torch.tensor([[1.0, 0, 0, 0], [0, 0, 0, 0]]).view(2, 1, 2, 2)
    return outputs, {"label": torch.tensor(labels), "mask": masks, "has_mask": torch.tensor(has_mask)}


def test_the_weighted_sum_in_closed_form():
    # Every pixel has p = 1/2, and one of the four annotated pixels is inside: Dice is 2 * 0.5 / (2 + 1).
    loss = JointLoss(weights=(10, 0.2, 0.1))(*batch([0, 2], [True, False]))
    assert loss.item() == pytest.approx(10 * log(3) + 0.2 * (1 - 1 / 3) + 0.1 * log(2), abs=1e-5)


def test_a_row_feeds_only_the_losses_that_it_is_annotated_for():
    outputs, targets = batch([-1, 1], [True, False])
    JointLoss(weights=(1, 1, 1))(outputs, targets).backward()
    assert outputs["logits"].grad.any(1).tolist() == [False, True]
    assert outputs["mask"].grad.flatten(1).any(1).tolist() == [True, False]


def test_a_batch_without_annotations_costs_nothing():
    loss = JointLoss(weights=(1, 1, 1))(*batch([-1, -1], [False, False]))
    loss.backward()
    assert loss == 0
