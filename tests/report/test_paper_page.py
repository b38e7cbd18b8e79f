from dataclasses import asdict

import numpy as np
import openpyxl
from scipy.special import softmax

from sonocad.cohort import Task
from sonocad.evaluation.regression import odds_ratios
from sonocad.inference.combined import CLINICAL, IMAGING
from sonocad.report import write_report
from sonocad.report.galleries import galleries
from sonocad.report.methods import Method
from sonocad.report.paper_wording import cautions
from sonocad.report.workbook import write_workbook
from sonocad.runs.report_data import Analysis, ReportData
from sonocad.training.covariates import fit_combined
from sonocad.workflows.analysis import analyse
from tests.paper import TWO, cases_with, predicted
from tests.support import read_rows


def test_grades_without_a_positive_class_get_covariates_and_readers_class_by_class(tmp_path):
    task, truth, random = Task(classes=("0", "1", "2")), np.repeat([0, 1, 2], 20), np.random.default_rng(0)
    imaging = softmax(1.5 * np.eye(3)[truth] + random.normal(size=(60, 3)), 1)
    columns = {"ssa": np.exp(truth + random.normal(size=60)), "sex": random.choice(["<b>f", "m"], 60)}
    cases = cases_with(list(map(str, truth)), ann=np.clip(truth + (random.random(60) < 0.3), 0, 2), **columns)
    model = fit_combined(list(columns), cases, cases, imaging, task=task, threshold=0.5)
    pairs = predicted(cases, model.probabilities(cases, task, imaging), task)
    for name, answers in (IMAGING, imaging), (CLINICAL, model.probabilities(cases, task)):
        for (_, prediction), own in zip(pairs, answers, strict=True):
            prediction.alternatives[name] = {"probabilities": own.tolist(), "threshold": 0.5}
    data = ReportData(
        title="", method=Method("", {}), cases=cases, analysis=Analysis(reader=["ann"]), covariates=[*columns]
    )
    metrics = analyse(pairs, task, data, data.analysis) | {"rows": 60, "left_out": {}, "audit": [], "calibrated": True}
    metrics["covariates"] = {"model": asdict(model), "odds_ratios": odds_ratios(model, cases, cases, imaging, task)}
    metrics |= {"design": "", "separation": ""}
    write_report(
        tmp_path,
        pairs,
        cohort=cases,
        task=task,
        metrics=metrics,
        title="",
        method=data.method,
        subgroup=(),
        pictures=tmp_path,
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('alt="Nomogram"') == 3 and "<b>" not in page
    assert [row["Reader"] for row in read_rows(tmp_path / "tables" / "readers.csv")] == [
        "ann (0)",
        "ann (1)",
        "ann (2)",
    ]
    ratios = {row["Odds ratio"]: float(row["Alone"]) for row in read_rows(tmp_path / "tables" / "odds-ratios.csv")}
    assert ratios["ssa, per doubling (0)"] < 1 < ratios["ssa, per doubling (2)"]
    assert {row["Weights"] for row in read_rows(tmp_path / "tables" / "agreement.csv")} == {"quadratic"}


def test_a_covariate_whose_other_category_is_too_rare_to_learn_from_is_among_the_worries():
    columns = {"age": np.arange(20), "smoker": ["yes"] * 4 + ["no"] * 16}
    cases = cases_with(list(TWO.classes) * 10, **columns)
    model = fit_combined(list(columns), cases, cases, np.full((20, 2), 0.5), task=TWO, threshold=0.5)
    worries = " ".join(cautions({"covariates": {"model": asdict(model)}}))
    assert "nothing from smoker" in worries and "nothing from age" not in worries


def test_a_caption_gives_the_wrong_call(small_cohort, tmp_path):
    (case,) = cases_with(["malignant"])
    case.image = small_cohort.parent / read_rows(small_cohort)[0]["image"]
    (example,) = galleries(tmp_path, predicted([case], [[0.8, 0.2]]), TWO)["per_image"]["Worst"]
    assert example.caption == "malignant, wrongly called benign; probability of malignant 0.20"


def test_the_workbook_keeps_text_as_text(tmp_path):
    write_workbook(tmp_path / "tables.xlsx", {"one": [["=1+1", "a\x01b"], ["007", 0.5]]})
    cells = [
        (cell.value, cell.data_type) for row in openpyxl.load_workbook(tmp_path / "tables.xlsx")["one"] for cell in row
    ]
    assert cells == [("=1+1", "s"), ("a b", "s"), ("007", "s"), (0.5, "n")]
