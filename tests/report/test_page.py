import json
import os
import re
import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest

from sonocad.report.drawing import draw
from sonocad.report.overlay import PREDICTED, REFERENCE, draw_overlay
from tests.support import TINY, movable_rows, read_json, read_rows, sonocad, unavailable, write_rows

LABELS = {"benign": '<b>&"', "malignant": "=1+1 é"}
SITES = {"simulated-a": "$<i>_1", "simulated-b": "北京"}


@pytest.fixture(scope="module")
def run(small_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("SECRET#1")
    rows = movable_rows(small_cohort)
    for index, row in enumerate(rows):
        shutil.copy(row["image"], folder / f"SECRET{index}.png")
        row["Befund von"] = f"Dr Secret {'AB'[index < 12]}"
        row |= {"name": f"Secret {row['patient'][-3:]}", "mrn": f"SECRET{index // 2}", "site": SITES[row["site"]]}
        row |= {"image": f"SECRET{index}.png", "patient": f"SECRET-{row['patient']}", "%x": LABELS[row["label"]]}
    table = write_rows(folder / "SECRET.csv", rows)
    with mock.patch("sonocad.report.plots.draw", draw):
        sonocad("train", "gss", table, "-o", folder / "run", *TINY, "--label=%x", f"--positive={LABELS['malignant']}")
    return folder / "run"


def test_only_the_private_files_name_a_patient_or_a_path(run):
    files = [file for file in run.rglob("*") if file.is_file()]
    leaking = {file.name for file in files if b"secret" in file.read_bytes().lower() + file.name.lower().encode()}
    assert leaking == {"predictions.csv", "report_data.json", "trained_on.json"}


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


def test_a_browser_shows_labels_as_text_and_asks_for_nothing(run, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options = [f"--user-data-dir={tmp_path}", f"--log-net-log={tmp_path / 'net.json'}", "--enable-logging=stderr"]
    options += ["--headless", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", *quiet.split(), *as_root]
    shown = subprocess.run(
        [chromium, *options, "--dump-dom", (run / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert '<strong>&lt;b&gt;&amp;"</strong>' in shown.stdout
    assert "<th>$&lt;i&gt;_1</th>" in shown.stdout
    assert "<script" not in shown.stdout
    assert "CONSOLE" not in shown.stderr, "a script error, or a request that the page's policy blocked"
    requests = [event.get("params", {}) for event in json.loads((tmp_path / "net.json").read_text())["events"]]
    assert not [request["url"] for request in requests if request.get("initiator", "not an origin") != "not an origin"]


def test_plots_and_tables_are_files_of_their_own(run):
    names = {"roc", "precision-recall", "calibration", "decision-curve", "dice", "hd95", "learning"}
    drawn = {file.stem for file in (run / "plots").glob("*.pdf") if file.read_bytes().startswith(b"%PDF")}
    assert names - {"hd95"} <= drawn == {file.stem for file in (run / "plots").glob("*.svg")} <= names
    metrics = read_json(run / "metrics.json")
    for row in read_rows(run / "tables" / "figures.csv"):
        assert float(row["n"]) == metrics[row["part"]]["figures"][row["figure"]]["n"]
    cohort = {row[""]: row for row in read_rows(run / "tables" / "cohort.csv")}
    assert [cohort["Images"]["All"], cohort["Patients"]['<b>&"'], cohort["site: 北京"]["'=1+1 é"]] == ["24", "6", "6"]
    assert {row["column"] for row in read_rows(run / "tables" / "subgroups.csv")} == {"site", "befund_von"}


def test_the_methods_give_the_runs_own_settings(run):
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "(2 filters in its first level, 32 \N{MULTIPLICATION SIGN} 32 px)" in page
    assert "from random weights for 2 epochs under the scheme two_phase_class" in page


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
