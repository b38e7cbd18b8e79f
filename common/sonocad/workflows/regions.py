"""Checking that the rows have the regions that a model takes."""

from collections.abc import Sequence

from sonocad.bundle import Config
from sonocad.cohort import Case, Cohort
from sonocad.cohort.case import Region
from sonocad.cohort.inspection import region_from_mask
from sonocad.networks import Model
from sonocad.transforms import reference_mask


def require_regions(cohort: Cohort, region: Region, *, training: bool) -> None:
    """For an inspected cohort. Among crops, a scan that is seen whole could give its class away, so it is left out."""
    if region in ("required", "crop"):
        cohort.leave_out("whose empty mask gives no region", _nothing_to_crop)
        _fault_missing(cohort.cases, region)
    if region == "crop" and training:
        cohort.leave_out(
            "without a region, among rows that have one", lambda case: not case.inputs(region=region)["roi"]
        )


def find_regions(cases: Sequence[Case], region: Region) -> None:
    """For cases to predict, whose files have not been opened."""
    if region == "crop":
        for case in cases:
            region_from_mask(case, reference_mask)
    _fault_missing(cases, region)


def unsuitable_inputs(config: Config, model: Model, cases: Sequence[Case]) -> list[str]:
    """What an inference config's own `check_inputs` has against the cases."""
    if "check_inputs" not in config.content:
        return []
    return config.build(network=model)["check_inputs"]([case for case in cases if not case.fault])


def _nothing_to_crop(case: Case) -> bool:
    return case.has_mask and not case.inputs(region="crop")["roi"]


def _fault_missing(cases: Sequence[Case], region: Region) -> None:
    for case in cases:
        if region == "required" and not (case.roi or case.fault):
            case.fault = "This bundle needs a `roi`. Give a table with x0 y0 x1 y1 of a box around the lesion."
        elif region == "crop" and not case.fault and _nothing_to_crop(case):
            case.fault = "The mask is empty, so there is no tumour to crop to. Give a `roi`, or leave the row out."
