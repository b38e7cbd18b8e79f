"""Predicting from Python, along the same way as `sonocad predict`, but without writing anything."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from sonocad.bundle import Config
from sonocad.cohort import Case
from sonocad.cohort.reader import is_table
from sonocad.cohort.tables.table import column_key
from sonocad.errors import ImageError, Refusal
from sonocad.exits import plain_errors
from sonocad.images import read_header
from sonocad.images.arrays import as_array
from sonocad.in_memory import InMemory
from sonocad.inference import Prediction, predict_cases, readings
from sonocad.inference.combined import CombinedModel
from sonocad.progress import silent
from sonocad.report.case_files import measure_sizes
from sonocad.workflows.inputs import read_cases
from sonocad.workflows.python.result import Result
from sonocad.workflows.python.tables import hold_data_frame, is_data_frame
from sonocad.workflows.regions import unsuitable_inputs

logger = logging.getLogger(__name__)


class TrainedModel:
    """A model that is ready to predict. It serves as the path of its folder, so it can be given to `evaluate`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.network = config.build()["network"]
        self._combined = CombinedModel.of(self.network)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.network.task.classes if "probabilities" in self.network.outputs else ()

    @property
    def structures(self) -> tuple[str, ...]:
        """The names of the numbers from 1 in a mask, if the model outlines several structures."""
        return self.network.task.structures

    @property
    def covariates(self) -> list[str]:
        """The clinical variables that the model can use."""
        return self._combined.columns if self._combined else []

    def predict(
        self,
        scans: Any,
        *,
        spacing_mm: float | None = None,
        roi: Sequence[float] | None = None,
        frame: int | None = None,
        covariates: Mapping[str, Any] | None = None,
    ) -> Any:
        """Give a `Result` for one image, or a list of them for a list, a folder, a table or a DataFrame.

        One image that cannot be read raises an `ImageError`. Among several, only its own result has an `error`.

        Args:
            scans: An image is a path, an array or a PIL image. An array is grey or RGB.
            spacing_mm: The width of a pixel, for the sizes. This and the next arguments apply to each image given.
            roi: `x0, y0, x1, y1` of a region around the target.
            frame: The one frame of a cine or slice of a volume to predict, from 0.
            covariates: Clinical values by column, such as `{"age": 54}`, for a model that was trained with them.
        """
        unknown = [name for name in covariates or () if column_key(name) not in map(column_key, self.covariates)]
        if unknown:
            raise Refusal(f"The model has no covariate {unknown[0]!r}. It has {', '.join(self.covariates) or 'none'}.")
        several = isinstance(scans, list | tuple)
        given = [_source(scan) for scan in (scans if several else [scans])]
        held = {source.path: source for source in given if isinstance(source, InMemory)}
        paths = [source.path if isinstance(source, InMemory) else source for source in given]
        if not paths:
            return []
        box = None if roi is None else " ".join(map(str, np.ravel(roi)))
        cells = {**(covariates or {}), "spacing_mm": spacing_mm, "roi": box, "frame": frame}
        cells = {column: str(value) for column, value in cells.items() if value is not None}
        if cells and any(map(is_table, paths)):
            raise Refusal(f"A table has its own values for each row. Give {', '.join(cells)} as its columns.")
        table = InMemory("arguments", [["image", *cells], *([str(path), *cells.values()] for path in paths)])
        with plain_errors():
            results = self._predict(read_cases(self._config, [table.path] if cells else paths), held)
        if several or is_table(paths[0]) or paths[0].is_dir():
            return results
        if results[0].excluded:
            raise ImageError(results[0].error)
        return results[0]

    def _predict(self, cases: Sequence[Case], held: Mapping[Path, InMemory]) -> list[Result]:
        problems = unsuitable_inputs(self._config, self.network, cases)
        problems += self._combined.problems(cases) if self._combined else []
        if problems:
            raise Refusal(problems)
        for caution in self._combined.cautions(cases) if self._combined else ():
            logger.warning("%s", caution)
        kept: dict[str, Mapping[str, np.ndarray]] = {}

        def keep(case: Case, prediction: Prediction, maps: Mapping[str, np.ndarray]) -> None:
            if "mask" in maps:
                measure_sizes(prediction, maps, read_header(case.image).spacing_with(case.spacing_mm))
                maps = {**maps, "mask": maps["mask"].astype(np.uint8 if self.structures else bool)}
            if "heat" in maps:  # A folder's results are all in memory together.
                maps = {**maps, "heat": maps["heat"].astype(np.float16)}
            kept[case.code] = maps

        def result(case: Case, prediction: Prediction, frames: Sequence[Result] = ()) -> Result:
            return Result(case, prediction, kept.get(case.code, {}), task, frames=frames, pixels=held.get(case.image))

        task, results = self.network.task, []
        predictions = predict_cases(self._config, self.network, cases, sink=keep, progress=silent, screen=True)
        for image in readings(cases, predictions, task):
            frames = [result(*row) for row in image.rows]
            results.append(frames[0] if len(frames) == 1 else result(image.key[0], image.summary, frames))
        return results

    def __fspath__(self) -> str:
        return str(self._config.folder)

    def __repr__(self) -> str:
        return f"TrainedModel({self._config.folder.name!r}, classes={self.classes})"


def _source(scan: Any) -> Path | InMemory:
    """Pixels are copied, since a result draws its picture later, when the caller may have reused them."""
    if isinstance(scan, str | PathLike):
        return Path(scan)
    if is_data_frame(scan):
        return hold_data_frame(scan)
    if isinstance(scan, Image.Image):
        return InMemory("image", as_array(scan))
    if isinstance(scan, torch.Tensor) and scan.dtype == torch.bfloat16:  # NumPy has no such type.
        scan = scan.float()
    if isinstance(scan, np.ndarray | torch.Tensor):
        return InMemory("array", np.array(scan.numpy(force=True) if isinstance(scan, torch.Tensor) else scan))
    raise Refusal(f"A scan is of the type {type(scan).__name__}. Give a path, an array, a PIL image or a list of them.")
