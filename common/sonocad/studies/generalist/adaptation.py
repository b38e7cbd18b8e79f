"""Starting from an earlier generalist, and keeping what it knew without its data."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from sonocad.cohort import Task
from sonocad.errors import Refusal
from sonocad.studies.generalist.fusion import Correction

if TYPE_CHECKING:
    from sonocad.studies.generalist.model import Generalist

KEPT_SHARE = 0.5
"""Of an adapted decoder's weights, the share that goes back to the starting model's (Wortsman et al. 2022)."""


def joint_task(earlier: Task, local: Task) -> Task:
    """The earlier model's task, with the diagnosis or the outlines added if only the local cases teach them."""
    unknown = [name for name in local.classes if earlier.classes and not earlier.find(name)]
    if unknown:
        raise Refusal(
            f"The starting model has no class {unknown[0]!r}. Its classes are: {', '.join(earlier.classes)}. "
            "Use --merge or --drop to match them, or leave out --start-from."
        )
    if earlier.masks and local.masks and earlier.structures != local.structures:
        known = ", ".join(earlier.structures) or "one target"
        raise Refusal(f"The starting model outlines {known}. Give masks of the same, or leave out --start-from.")
    diagnosing, outlining = earlier if earlier.classes else local, earlier if earlier.masks else local
    simulated = earlier.simulated or local.simulated
    return replace(diagnosing, masks=outlining.masks, structures=outlining.structures, simulated=simulated)


def inherit(model: "Generalist", earlier: "Generalist") -> None:
    """Copy all that `earlier` has learnt into `model`, and add the heads that the local cases will fit."""
    fusion = model.fusion
    for _ in range(len(earlier.fusion.corrections) + 1):
        fusion.corrections.append(Correction(fusion.shapes).to(fusion.empty_class.device))
    model.sizes["adaptations"] = len(fusion.corrections)
    model.scope.store(**dict(earlier.scope.named_buffers()))
    state = model.state_dict()
    for name, old in earlier.state_dict().items():
        if name != "task_json" and old.numel():
            _copy_into(state[name], old, at_end=name.endswith(("scan_head.weights", "scan_head.bias")))
    model.inherited_decoders.fill_(earlier.outlines)


def _copy_into(new: torch.Tensor, old: torch.Tensor, *, at_end: bool) -> None:
    """A model that gains outlines has more features, and one that gains classes has more scores before its last."""
    place: list[Any] = [slice(length) for length in old.shape]
    if at_end:
        place[-1] = slice(-old.shape[-1], None)
    new[tuple(place)] = old.to(new)


def remember_decoder(*, network: "Generalist", decoder: str, saved: dict[str, Any]) -> None:
    if network.inherited_decoders:
        members = network.get_submodule(decoder).get_submodule("members")
        saved["starting decoder"] = {name: value.cpu().clone() for name, value in members.state_dict().items()}


def blend_decoder(*, network: "Generalist", decoder: str, saved: dict[str, Any]) -> None:
    """Average the adapted weights with the starting ones, which keeps most of the gain and undoes most forgetting."""
    state = network.get_submodule(decoder).get_submodule("members").state_dict()
    for name, start in saved.pop("starting decoder", {}).items():
        state[name].lerp_(start.to(state[name]), KEPT_SHARE)
