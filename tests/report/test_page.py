import re
import shutil

import numpy as np
import pytest

from sonocad.report.overlay import PREDICTED, REFERENCE, draw_overlay
from tests.support import TINY, movable_rows, read_json, read_rows, sonocad, write_rows

LABELS = {"benign": '<b>&"', "malignant": "=1+1 é"}


@pytest.fixture(scope="module")
def run(small_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("SECRET#1")
    rows = movable_rows(small_cohort)
    for index, row in enumerate(rows):
        shutil.copy(row["image"], folder / f"SECRET{index}.png")
        row |= {"image": f"SECRET{index}.png", "patient": f"SECRET-{row['patient']}", "%x": LABELS[row["label"]]}
    table = write_rows(folder / "SECRET.csv", rows)
    sonocad("train", "gss", table, "-o", folder / "run", *TINY, "--label=%x", f"--positive={LABELS['malignant']}")
    return folder / "run"


def test_only_the_private_files_name_a_patient_or_a_path(run):
    files = [file for file in run.rglob("*") if file.is_file()]
    leaking = {file.name for file in files if b"secret" in file.read_bytes().lower() + file.name.lower().encode()}
    assert leaking == {"predictions.csv", "trained_on.json"}


def test_the_report_is_offline_and_shows_the_figures_and_labels_as_text(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert {link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert "<b>" not in page
    assert "&lt;b&gt;&amp;&#34;" in page
    assert "Simulated data" in page
    for figure in read_json(run / "metrics.json")["per_patient"]["figures"].values():
        if figure["value"] is not None:
            cells = f"{figure['value']:.3f} {figure['low']:.3f} to {figure['high']:.3f} {figure['baseline']:.3f}"
            assert cells in " ".join(re.sub("<[^>]+>", " ", page).split())


def test_a_spreadsheet_will_not_run_a_label(run):
    assert {row["label"] for row in read_rows(run / "predictions.csv")} == {'<b>&"', "'=1+1 é"}


def test_an_overlay_draws_each_outline_on_its_own_edge():
    mask, reference = np.zeros((2, 40, 60), bool)
    mask[5:15, 30:50], reference[20:30, 5:20] = True, True
    picture = np.full((1, 40, 60), 90, np.uint8)
    overlay = np.asarray(draw_overlay(picture, mask=mask, reference=reference, box=None, caption="x", note=None))
    assert [tuple(overlay[place]) for place in ((5, 40), (25, 5), (10, 40), (4, 40))] == [
        PREDICTED,
        REFERENCE,
        (90, 90, 90),
        (90, 90, 90),
    ]
