"""The salivary tumour study's search: screen the backbones, then unfreeze the best of them block by block."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from monai.data import Dataset

from sonocad.disk_list import DiskList
from sonocad.heads.search import Choice, inner_folds
from sonocad.images import read_header
from sonocad.networks.decision import Threshold
from sonocad.studies.salivary_tumor.frozen import FrozenRows, frozen_outputs
from sonocad.studies.salivary_tumor.model import SCRATCH, TransferNet
from sonocad.training.runner import Workspace

Candidate = tuple[str, int]
"""A backbone, and how many of its blocks are unfrozen."""


class Unfreezing:
    """Decide from the scores so far which candidates the stages train next.

    A trial trains a candidate on one inner fold, from where that fold's trial with one block less left off. A
    backbone's unfreezing ends when its held-out score no longer improves. The best candidate's steps are then repeated
    on all rows, and its trials' held-out logits calibrate the result.

    Args:
        trials: how many of the five inner folds are run.
        finalists: how many of the screened backbones are unfrozen.
    """

    def __init__(
        self,
        *,
        network: TransferNet,
        dataset: Dataset,
        workspace: Workspace,
        cache_dir: Path | None,
        views: int,
        trials: int,
        finalists: int,
        most_blocks: int,
        criterion: Literal["brier", "accuracy"],
        seed: int,
    ) -> None:
        self.network, self.dataset, self.workspace, self.cache_dir = network, dataset, workspace, cache_dir
        self.views, self.finalists, self.most_blocks, self.criterion = views, finalists, most_blocks, criterion
        self.labels = torch.tensor([item["label"] for item in dataset.data])
        self.labelled = np.flatnonzero(self.labels >= 0)
        groups = [dataset.data[row]["group"] for row in self.labelled.tolist()]
        folds = inner_folds(self.labels[self.labelled], groups, count=5, seed=seed)[:trials]
        self.folds = [(self.labelled[train], self.labelled[held]) for train, held in folds]
        self.logits: dict[Candidate, list[torch.Tensor]] = workspace.saved.setdefault("logits", {})
        self.states: dict[tuple[str, int | None], Any] = workspace.saved.setdefault("states", {})

    def screening(self, *, head_epochs: int, epochs: int) -> list[dict[str, Any]]:
        """List the trials of each frozen backbone, for a stage's `for_each`."""
        return _rounds(self._screened(), range(len(self.folds)), head_epochs, epochs)

    def unfreezing(self, *, head_epochs: int, epochs: int) -> list[dict[str, Any]]:
        """List the trials of the finalists, each with one more block unfrozen."""
        return _rounds(self._unfrozen(), range(len(self.folds)), head_epochs, epochs)

    def refit(self, *, head_epochs: int, epochs: int) -> list[dict[str, Any]]:
        """List the steps of the best candidate, to be repeated on all rows."""
        best = self._best()
        steps = [best] if best[0] == SCRATCH else [(best[0], blocks) for blocks in range(best[1] + 1)]
        return _rounds(steps, [None], head_epochs, epochs)

    def begin(self, *, backbone: str, trial: int | None) -> None:
        self.network.use(backbone, pretrained=True)
        self.network.load_state_dict(self.states.pop((backbone, trial), {}), strict=False)

    def rows(self, *, backbone: str, unfrozen: int, trial: int | None) -> FrozenRows:
        rows = self.labelled if trial is None else self.folds[trial][0]
        # Without a cache the config is only being checked, and nothing is computed.
        return FrozenRows(self._frozen((backbone, unfrozen)) if self.cache_dir else [], self.labels, rows)

    def optimizer(self, *, unfrozen: int, name: str, learning_rate: float, backbone_share: float) -> Any:
        """Pretrained blocks learn at `backbone_share` of the rate."""
        share = backbone_share if self.network.pretrained else 1
        groups = [
            {"params": self.network.head.parameters()},
            {"params": self.network.split_blocks(unfrozen)[1].parameters(), "lr": learning_rate * share},
        ]
        return getattr(torch.optim, name)(groups, lr=learning_rate, **({"fused": True} if name == "Adam" else {}))

    @torch.no_grad()
    def end(self, *, backbone: str, unfrozen: int, trial: int | None) -> None:
        network = self.network.eval()
        learnt = ("head.", *(f"blocks.{len(network.blocks) - 1 - block}." for block in range(unfrozen)))
        state = {name: tensor.cpu().clone() for name, tensor in network.state_dict().items() if name.startswith(learnt)}
        self.states[backbone, trial] = state
        if trial is not None:
            outputs, device = self._frozen((backbone, unfrozen)), network.task_json.device
            views = (torch.tensor(outputs[row][:2]).float().to(device) for row in self.folds[trial][1])
            logits = torch.stack([network(both, unfrozen)["logits"].mean(0).cpu() for both in views])
            self.logits.setdefault((backbone, unfrozen), []).append(logits)

    def calibrate(self, *, threshold: Threshold) -> dict[str, Any]:
        tried, best, network = self._screened() + self._unfrozen(), self._best(), self.network
        rows = np.concatenate([held for _, held in self.folds])
        network.decision.fit(
            self._choice(best).logits.numpy(), self._held.numpy(), task=network.task, threshold=threshold, rows=rows
        )
        bare = [item["image"] for item in self.dataset.data if not item["roi"]]
        network.largest_crop.fill_(max((max(read_header(image).shape) for image in bare), default=0))
        self.states.clear()
        return {"chosen": {"network": _name(best)}, **{_name(one): self._choice(one).facts() for one in tried}}

    def _screened(self) -> list[Candidate]:
        """The scratch CNN is one block, which is never frozen."""
        return [(name, 1 if name == SCRATCH else 0) for name in self.network.backbones]

    def _unfrozen(self) -> list[Candidate]:
        """In the order of their trials. Those whose turn has not come are only a guess, for the progress bar."""
        candidates = []
        for name, _ in sorted(self._screened(), key=self._loss)[: self.finalists]:
            if name == SCRATCH:
                continue
            for blocks in range(1, self.most_blocks + 1):
                candidates.append((name, blocks))
                loss = self._loss((name, blocks))
                if np.isfinite(loss) and loss >= self._loss((name, blocks - 1)):
                    break
        return candidates

    def _best(self) -> Candidate:
        return min(self._screened() + self._unfrozen(), key=self._loss)

    @property
    def _held(self) -> torch.Tensor:
        return self.labels[np.concatenate([held for _, held in self.folds])]

    def _choice(self, candidate: Candidate) -> Choice:
        return Choice.of({}, torch.cat(self.logits[candidate]), self._held)

    def _loss(self, candidate: Candidate) -> float:
        if len(self.logits.get(candidate, ())) < len(self.folds):
            return np.inf
        choice = self._choice(candidate)
        return choice.brier if self.criterion == "brier" else -choice.accuracy

    def _frozen(self, candidate: Candidate) -> DiskList[np.ndarray]:
        memory = self.workspace.memory
        if candidate not in memory:
            memory[candidate] = frozen_outputs(
                self.network, self.dataset, unfrozen=candidate[1], views=self.views, folder=self.cache_dir
            )
        return memory[candidate]


def _rounds(
    candidates: Sequence[Candidate], trials: Sequence[int | None], head_epochs: int, epochs: int
) -> list[dict[str, Any]]:
    return [
        {
            "candidate": _name((backbone, unfrozen)),
            "backbone": backbone,
            "unfrozen": unfrozen,
            "trial": trial,
            "epochs": epochs if unfrozen else head_epochs,
            "cost": 1 + 2 * unfrozen,
            # An epoch of the head alone is quicker than a checkpoint.
            "checkpoint_every": 1 if unfrozen else head_epochs + 1,
        }
        for backbone, unfrozen in candidates
        for trial in trials
    ]


def _name(candidate: Candidate) -> str:
    backbone, blocks = candidate
    if backbone == SCRATCH:
        return backbone
    return f"{backbone} with {blocks} {'block' if blocks == 1 else 'blocks'} unfrozen"
