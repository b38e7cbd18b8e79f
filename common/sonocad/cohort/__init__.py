"""The user's cases: reading them from a table or folder, checking them, and splitting them."""

from sonocad.cohort.case import Box, Case, Cohort, DataOptions
from sonocad.cohort.folds import Split, assign_folds, split_fold
from sonocad.cohort.inspection import inspect_cohort
from sonocad.cohort.labels import Task, define_task
from sonocad.cohort.reader import read_cohort, read_inputs
from sonocad.cohort.simulation.cohort import simulate_cohort

__all__ = [
    "Box",
    "Case",
    "Cohort",
    "DataOptions",
    "Split",
    "Task",
    "assign_folds",
    "define_task",
    "inspect_cohort",
    "read_cohort",
    "read_inputs",
    "simulate_cohort",
    "split_fold",
]
