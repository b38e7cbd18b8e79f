"""The stage that calibrates a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ignite.engine import Events

from sonocad.inference import CaseEvaluator
from sonocad.networks import Model
from sonocad.networks.decision import Threshold


class Calibration:
    """Fit a model's calibration and threshold to the cases of `evaluator`, which it must not have learnt from."""

    def __init__(self, *, network: Model, evaluator: CaseEvaluator, threshold: Threshold) -> None:
        self.network = network
        self.evaluator = evaluator
        self.threshold = threshold

    def __call__(self) -> None:
        if "probabilities" not in self.network.outputs:
            return
        scored = []

        def collect() -> None:
            output = self.evaluator.state.output
            if "logits" in output and output["label"] >= 0:
                scored.append((output["logits"].numpy(), output["label"]))

        if len(self.evaluator.dataset):
            with self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect):
                self.evaluator.run()
        calibrate(self.network, scored, threshold=self.threshold)


def calibrate(network: Model, scored: Sequence[tuple[Any, int]], *, threshold: Threshold) -> None:
    """Fit to the logits and the class of each case."""
    logits, labels = (np.array([pair[side] for pair in scored]) for side in (0, 1))
    network.decision.fit(logits, labels, task=network.task, threshold=threshold)
