"""Which stages a generalist needs."""

from typing import Any

from sonocad.networks.generalist import Generalist


def stages(*, network: Generalist, finder_epochs: int, refiner_epochs: int, tuning_epochs: int) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    if network.tuning_heads is not None:
        found.append({"name": "backbone", "job": "tuning#trainer", "cost": 10, "epochs": tuning_epochs})
    if network.outlines:
        for part, epochs in ("finder", finder_epochs), ("refiner", refiner_epochs):
            found += [
                {"name": f"features for the {part}", "job": "fit_projection", "cost": 2, "part": part},
                {"name": part, "job": "train#trainer", "cost": 2, "part": part, "epochs": epochs},
            ]
    found.append({"name": "heads", "job": "fit_heads", "cost": 1})
    if network.tuning_heads is not None:
        # A tuned backbone has seen the training labels, so no score on those cases is held out any more.
        found.append({"name": "calibration", "job": "calibration", "cost": 1})
    return found
