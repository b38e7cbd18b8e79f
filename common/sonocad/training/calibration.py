"""The stage that calibrates a classifier."""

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
        logits, labels = [], []

        def collect() -> None:
            output = self.evaluator.state.output
            if "logits" in output and output["label"] >= 0:
                logits.append(output["logits"].numpy())
                labels.append(output["label"])

        if len(self.evaluator.dataset):
            with self.evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect):
                self.evaluator.run()
        self.network.decision.fit(np.array(logits), np.array(labels), task=self.network.task, threshold=self.threshold)
