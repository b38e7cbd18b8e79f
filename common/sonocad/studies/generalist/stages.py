"""Which stages a generalist needs."""

from typing import Any

from sonocad.studies.generalist.model import Generalist


def stages(*, network: Generalist, finder_epochs: int, refiner_epochs: int, tuning_epochs: int) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    if network.tuning_heads is not None:
        found.append({"name": "backbone", "job": "tuning#trainer", "cost": 10, "epochs": tuning_epochs})
    if network.outlines:
        for part, epochs, cost in ("finder", finder_epochs, 3), ("refiner", refiner_epochs, 2):
            found += [
                {"name": f"features for the {part}", "job": "fit_projection", "cost": cost, "part": part},
                {"name": part, "job": "train#trainer", "cost": 1.3, "part": part, "epochs": epochs},
            ]
    found.append({"name": "heads", "job": "fit_heads", "cost": 1})
    if network.tuning_heads is not None:
        # A tuned backbone has seen the training labels, so no score on those cases is held out any more.
        found.append({"name": "calibration", "job": "calibration", "cost": 1})
    return found
