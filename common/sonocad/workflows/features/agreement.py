"""The table of each feature's ICC."""

import csv
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sonocad.csv_file import open_csv
from sonocad.errors import Refusal
from sonocad.files import atomic
from sonocad.radiomics.robustness import LEAST_ROWS, Agreement, agreement

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Robustness:
    """Which other outlines to measure, and which features to keep."""

    perturb: int = 0
    """The number of random outlines for each row."""
    second_mask: str | None = None
    """The column with a second reader's masks."""
    min_icc: float | None = None

    def __post_init__(self) -> None:
        if self.perturb and self.second_mask:
            raise Refusal("Both --perturb and --second-mask are given. Keep one of them.")
        if self.min_icc is not None and not self.wanted:
            raise Refusal("--min-icc needs other outlines to compare with. Add --perturb N or --second-mask COLUMN.")

    @property
    def wanted(self) -> bool:
        return bool(self.perturb or self.second_mask)


def write_agreement(path: Path, names: Sequence[str], rows: Sequence[np.ndarray], least: float | None) -> set[str]:
    """Write the ICC of each feature, and return the features that fall below `least`.

    Each row is (outline, feature), with NaN for the features that it lacks, as a slice lacks those of a volume.
    """
    if len(rows) < LEAST_ROWS:
        raise Refusal(
            f"An ICC needs at least {LEAST_ROWS} rows that can be measured with each outline, and there are "
            f"{len(rows)}. Check the masks, or add rows."
        )
    values = np.stack(rows)
    known = np.isfinite(values[:, 0])
    figures = np.full((len(Agreement._fields), len(names)), np.nan)
    for having in np.unique(known, axis=1).T:
        columns = (having == known.T).all(1)
        if having.sum() >= LEAST_ROWS:
            figures[:, columns] = agreement(values[having][:, :, columns])
    kept = np.ones(len(names), bool) if least is None else figures[0] >= least
    with atomic(path) as partial, open_csv(partial, ()) as stream:
        writer = csv.writer(stream)
        writer.writerow(["feature", *Agreement._fields, "rows", "kept"])
        for name, own, count, keep in zip(names, figures.T.tolist(), known.sum(0), kept, strict=True):
            writer.writerow([name, *("" if np.isnan(one) else one for one in own), count, "yes" if keep else "no"])
    logger.info("The ICC of each feature, from %d rows: %s", len(rows), path)
    return {name for name, keep in zip(names, kept, strict=True) if not keep}
