"""Helpers for the stages that fit a head to features."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from monai.data import Dataset

from sonocad.heads.selection import impurity_decrease
from sonocad.parallel import each
from sonocad.progress import Progress

Measured = TypeVar("Measured")

MOST_IMPORTANCES = 12


def measure_rows(
    dataset: Dataset, rows: Sequence[int], measure: Callable[[torch.Tensor], Measured], progress: Progress
) -> list[Measured]:
    """Apply `measure` to the preprocessed image of each of `rows`, on all cores."""
    results = []
    for result in each(lambda row: measure(torch.as_tensor(dataset[row]["image"]).as_subclass(torch.Tensor)), rows):
        results.append(result)
        progress(0.7 * len(results) / len(rows), "features")
    return results


def rows_with_label(dataset: Dataset) -> list[int]:
    return [row for row, item in enumerate(dataset.data) if item["label"] >= 0]


def labelled_rows(
    dataset: Dataset, measure: Callable[[torch.Tensor], Measured], progress: Progress
) -> tuple[list[Measured], torch.Tensor, np.ndarray]:
    """Measure the rows that have a label. Also give their labels and groups."""
    rows = rows_with_label(dataset)
    labels, groups = ([dataset.data[row][key] for row in rows] for key in ("label", "group"))
    return measure_rows(dataset, rows, measure, progress), torch.tensor(labels), np.array(groups)


def top_importances(rows: torch.Tensor, labels: torch.Tensor, names: Sequence[str], *, seed: int) -> dict[str, Any]:
    """List for the report the features that best separate the classes, by a forest's mean decrease in impurity."""
    shares = impurity_decrease(rows.numpy(), labels.numpy(), seed=seed)
    best = np.argsort(-shares, kind="stable")[:MOST_IMPORTANCES]
    return {"importances": {names[column]: round(float(shares[column]), 4) for column in best}}
