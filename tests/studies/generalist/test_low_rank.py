import torch
from torch import nn

from sonocad.studies.generalist.low_rank import LowRankUpdates


def test_merged_blocks_give_what_the_updates_gave_while_they_were_trained():
    torch.manual_seed(0)
    blocks, rows = nn.Sequential(nn.Linear(20, 30), nn.GELU(), nn.Linear(30, 20)), torch.randn(4, 20)
    updates, untuned = LowRankUpdates(blocks), blocks(rows)
    for update in updates:
        nn.init.normal_(update.up.weight)
    with updates.applied_to(blocks):
        tuned = blocks(rows)
    assert torch.equal(blocks(rows), untuned)
    assert not torch.allclose(tuned, untuned, atol=0.1)
    updates.merge(blocks)
    updates.merge(blocks)
    assert torch.allclose(blocks(rows), tuned, atol=1e-4)
