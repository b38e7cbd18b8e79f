"""A DataFrame as a table that the readers of DATA take."""

import csv
import io
import sys
from typing import Any

from sonocad.in_memory import InMemory


def is_data_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a DataFrame has imported it.
    return pandas is not None and isinstance(data, pandas.DataFrame)


def hold_data_frame(frame: Any) -> InMemory:
    """Its cells as the text that a CSV file would have. An index counts as a column if it has a name of its own."""
    index = any(name is not None and name not in frame.columns for name in frame.index.names)
    return InMemory("DataFrame", list(csv.reader(io.StringIO(frame.to_csv(index=index), newline=""))))
