"""The cases that a model is to predict."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sonocad.bundle import Config
from sonocad.cohort import Case, read_inputs
from sonocad.cohort.case import number_cases
from sonocad.runs.record import recorded_options
from sonocad.workflows.regions import find_regions


def read_cases(config: Config, inputs: Sequence[Path], *, ignore: Sequence[Path] = ()) -> list[Case]:
    """Read images, folders and tables for an inference config. A table is read as the model's own table was."""
    # Rows that training dropped or filtered out are still scans to predict.
    usual = replace(recorded_options(config.root), drop=(), where={})
    if usual.merge.keys() & usual.merge.values():  # Labels are only copied here, so a doubt about them stops nothing.
        usual = replace(usual, merge={})
    cases = read_inputs(inputs, config.data_options(), usual=usual, ignore=ignore)
    number_cases(cases)
    find_regions(cases, config.region)
    return cases
