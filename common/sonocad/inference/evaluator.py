"""The engine of every inference config."""

from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from traceback import extract_tb
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator

from sonocad.errors import ImageError, SonocadError, root_cause
from sonocad.images import require_picture
from sonocad.parallel import each

_ANSWERS = ("probabilities", "mask", "boxes", "box_scores", "quality")


class CaseEvaluator(Evaluator):
    """Preprocess, infer and postprocess each case by itself, so that a broken file costs that case alone.

    After each case, `state.output` is the postprocessed item with the inferer's outputs, or {"error": message}.
    """

    screen = False
    """Whether a blank or tiny image is an error. Any model would give it a diagnosis."""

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
        with self.mode(self.network), closing(self._predict_all()) as self._outputs:
            super().run(global_epoch)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        return next(self._outputs)

    def _predict_all(self) -> Generator[dict[str, Any], None, None]:
        """The loader keeps one decoded file, so no thread starts on another before a cine's last frame is taken."""
        images = [item["image"] for item in self.dataset.data]
        rows = Counter(images)
        for _, run in groupby(range(len(images)), lambda index: rows[images[index]] > 1 and images[index]):
            yield from each(self._predict, list(run))

    @torch.no_grad()
    def _predict(self, index: int) -> dict[str, Any]:
        try:
            if self.screen:
                require_picture(self.dataset.data[index]["image"], self.dataset.data[index].get("frame"))
            item = self.dataset[index]
            given = {"case": self.dataset.data[index]} if getattr(self.inferer, "takes_case", False) else {}
            outputs = self.inferer(torch.as_tensor(item["image"])[None].to(self.state.device), self.network, **given)
            if not all(output.isfinite().all() for name, output in outputs.items() if name in _ANSWERS):
                raise ArithmeticError("its answer is not a number")
            return self.postprocess({**item, **{name: batch[0].cpu() for name, batch in outputs.items()}})
        except Exception as error:
            return {"error": case_error(error, "The model failed on this image")}


def case_error(error: Exception, what: str) -> str:
    """The message for an error that one case has caused. One that every case would meet is raised again."""
    cause = root_cause(error)
    if isinstance(cause, ImageError):
        return str(cause)
    if isinstance(cause, SonocadError | OSError | ImportError | torch.OutOfMemoryError | torch.AcceleratorError):
        raise error
    place = "".join(
        f" in {Path(frame.filename).name}, line {frame.lineno}" for frame in extract_tb(cause.__traceback__)[-1:]
    )
    return f"{what}: {type(cause).__name__} {str(cause)[:300]!r}{place}."
