"""The salivary tumour study's search: screen the backbones, then unfreeze the best of them block by block."""

from collections.abc import Iterator, Sequence
from functools import partial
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
    """Gives the runner its stages, from the scores so far.

    A trial trains a candidate on one inner fold, from where that fold's trial with one block less left off. A
    backbone's descent ends when its held-out score no longer improves. The best candidate's steps are then repeated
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
        cache_dir: Path,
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

    def stages(self, *, head_epochs: int, epochs: int) -> list[dict[str, Any]]:
        def stage(candidate: Candidate, trial: int | None) -> dict[str, Any]:
            length = epochs if candidate[1] else head_epochs
            return {
                "name": f"{_name(candidate)}, {'all rows' if trial is None else f'inner fold {trial}'}",
                **{"before": "begin", "job": "train#trainer", "after": "end"},
                **{"backbone": candidate[0], "unfrozen": candidate[1], "trial": trial, "epochs": length},
                "cost": 1 + 2 * candidate[1],
                "checkpoint_every": 1 if candidate[1] else length + 1,
            }

        tried = list(self._candidates())
        backbone, unfrozen = min(tried, key=self._loss)
        return [
            *(stage(candidate, trial) for candidate in tried for trial in range(len(self.folds))),
            *(stage((backbone, blocks), None) for blocks in range(int(backbone == SCRATCH), unfrozen + 1)),
            {"name": "calibration", "job": "calibration", "cost": 0},
        ]

    def begin(self, *, backbone: str, trial: int | None) -> None:
        self.network.use(backbone, pretrained=True)
        self.network.load_state_dict(self.states.pop((backbone, trial), {}), strict=False)

    def rows(self, *, backbone: str, unfrozen: int, trial: int | None) -> FrozenRows:
        rows = self.labelled if trial is None else self.folds[trial][0]
        return FrozenRows(partial(self._frozen, (backbone, unfrozen)), self.labels, rows)

    def optimizer(self, *, unfrozen: int, name: str, learning_rate: float, backbone_share: float) -> Any:
        """Pretrained blocks learn at `backbone_share` of the rate."""
        share = backbone_share if self.network.pretrained else 1
        groups = [
            {"params": self.network.head.parameters()},
            {"params": self.network.parts(unfrozen)[1].parameters(), "lr": learning_rate * share},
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
        tried = list(self._candidates())
        best, network = min(tried, key=self._loss), self.network
        network.decision.fit(
            self._choice(best).logits.numpy(), self._held.numpy(), task=network.task, threshold=threshold
        )
        bare = [item["image"] for item in self.dataset.data if not item["roi"]]
        network.largest_crop.fill_(max((max(read_header(image).shape) for image in bare), default=0))
        self.states.clear()
        return {"chosen": {"network": _name(best)}, **{_name(one): self._choice(one).facts() for one in tried}}

    def _candidates(self) -> Iterator[Candidate]:
        """In the order of their trials. Those whose turn has not come are only a guess, for the progress bar."""
        screened = [(name, int(name == SCRATCH)) for name in self.network.backbones]
        yield from screened
        for name, _ in sorted(screened, key=self._loss)[: self.finalists]:
            for blocks in range(1, 1 + self.most_blocks * (name != SCRATCH)):
                yield name, blocks
                if np.inf > self._loss((name, blocks)) >= self._loss((name, blocks - 1)):
                    break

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
        if candidate not in (memory := self.workspace.memory):
            options: dict[str, Any] = {"unfrozen": candidate[1], "views": self.views, "folder": self.cache_dir}
            memory[candidate] = frozen_outputs(self.network, self.dataset, **options)
        return memory[candidate]


def _name(candidate: Sequence[Any]) -> str:
    backbone, blocks = candidate
    return backbone if backbone == SCRATCH else f"{backbone} with {blocks} block{'s' * (blocks != 1)} unfrozen"
