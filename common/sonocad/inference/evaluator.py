"""The engine of every inference config."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator

from sonocad.errors import ImageError, root_cause
from sonocad.parallel import each


class CaseEvaluator(Evaluator):
    """Preprocess, infer and postprocess each case by itself, so that a broken file costs that case alone.

    After each case, `state.output` is the postprocessed item with the inferer's outputs, or {"error": message}.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        dataset: Dataset,
        network: torch.nn.Module,
        inferer: Callable[..., dict[str, torch.Tensor]],
        postprocessing: Callable[[Any], Any] | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(device, range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset = dataset
        self.network = network
        self.inferer = inferer
        self.postprocess = postprocessing or dict

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        with self.mode(self.network), closing(each(self._predict, range(len(self.dataset)))) as self._outputs:
            super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        return next(self._outputs)

    @torch.no_grad()
    def _predict(self, index: int) -> dict[str, Any]:
        try:
            item = self.dataset[index]
            outputs = self.inferer(torch.as_tensor(item["image"])[None].to(self.state.device), self.network)
            return self.postprocess({**item, **{name: batch[0].cpu() for name, batch in outputs.items()}})
        except (RuntimeError, ImageError) as error:
            if not isinstance(cause := root_cause(error), ImageError):
                raise
            return {"error": str(cause)}
