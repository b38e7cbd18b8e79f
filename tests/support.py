"""Running the product as a user does, but in this process, which saves the imports' eight seconds each time."""

import csv
import json
import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from sonocad.cli import app
from sonocad.training import Fit

ROOT = Path(__file__).resolve().parents[1]

# Enough to go through every step of gss, and not enough to learn anything.
TINY = [f"--set={item}" for item in ("epochs=2", "image_size=32", "filters=2", "fold_count=2")]


def sonocad(*arguments, status=0):
    """Run a command, check its exit status, and give all that it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def movable_rows(table):
    """A table's rows with absolute paths, so that an edited copy can be written anywhere."""
    return [row | {key: str(table.parent / row[key]) for key in ("image", "mask")} for row in read_rows(table)]


def contents(folder):
    """All that is under a folder: each file's bytes, and None for each subfolder."""
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def unavailable(reason):
    """Skip a test for want of an outside program or library. CI must have them all, so there it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_mask(path):
    return np.asarray(Image.open(path)) > 0


def weights(run):
    return torch.load(run / "models" / "model.pt", weights_only=True)


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert torch.equal(first[name], second[name]), name


def answers(folder):
    """All that a model said in an output folder, masks included, and nothing that it was told."""
    said = ("predicted", "box", "box_score", "error")
    return [
        {column: value for column, value in row.items() if column in said or column.startswith("p_")}
        | {"mask": row["mask"] and read_mask(folder / row["mask"]).tobytes()}
        for row in read_rows(folder / "predictions.csv")
    ]


@contextmanager
def interrupt_after(checkpoints):
    """Press Ctrl-C right after that many checkpoints. Gives the list of those written."""
    save, saved = Fit.save, []

    def save_then_stop(fit, path):
        save(fit, path)
        saved.append((path.name, fit.stages_done, fit.trainer and fit.trainer["epoch"]))
        if len(saved) == checkpoints:
            raise KeyboardInterrupt

    with mock.patch.object(Fit, "save", save_then_stop):
        yield saved
