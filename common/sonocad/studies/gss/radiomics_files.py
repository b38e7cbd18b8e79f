"""The radiomics arm on a scan's own file, as `sonocad features` measures it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sonocad.cohort.case import DOTS, Case
from sonocad.errors import ImageError
from sonocad.radiomics import Settings
from sonocad.radiomics.cases import Plan, measure_row, plan_row


def case_of(inputs: Mapping[str, Any], settings: Settings) -> Case:
    """Undo `Case.inputs`. The parameter file's `label` serves where no mask value was chosen."""
    dotted = inputs.get("outline") == DOTS
    return Case(
        name=str(inputs["image"]),
        where=str(inputs["image"]),
        image=Path(inputs["image"]),
        masks=() if dotted else tuple(map(Path, inputs.get("outline") or ())),
        dotted=dotted,
        mask_value=settings.mask_value if inputs.get("mask_value") is None else inputs["mask_value"],
        roi=inputs.get("roi"),
        frame=inputs.get("frame"),
        spacing_mm=inputs.get("spacing_mm"),
    )


def plan_whole(case: Case, settings: Settings) -> Plan:
    """How the case would be measured if it named no slice. By now every volume names one, for its preview."""
    return plan_row(replace(case, frame=None), settings)


def measure_file(
    case: Case, settings: Settings, *, volumes: bool, perturbations: int = 0, seed: int = 0
) -> torch.Tensor:
    """The (outline, feature) values of the case's region and its perturbed copies."""
    plan = plan_whole(case, settings) if volumes else plan_row(replace(case, frame=case.frame or 0), settings)
    if volumes and (plan.dimensions == 2 or plan.one_slice):
        raise ImageError(f"This model measures whole volumes. Give {case.image} as a volume with a 3D mask.")
    found = measure_row(case, plan, settings, perturbations=perturbations, seed=seed)
    return torch.tensor([list(features.values()) for features in found], dtype=torch.float64)
