"""The tables that a paper needs, made once for the page, the CSV files and the workbook."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from sonocad.inference.combined import COMBINED, CombinedModel
from sonocad.report.wording import p_value

Rows = list[list[Any]]

_THREE = ("auc", "sensitivity", "specificity")
_PARTS = {"value": "", "low": ", low", "high": ", high", "p": ", p", "n": ", images"}


@dataclass(frozen=True)
class Table:
    """A cell is text, a number, None, or an estimate with its interval."""

    header: Sequence[str]
    rows: Rows

    def flat(self) -> Rows:
        """The header and the rows, with a column for each number of an estimate."""
        columns: Rows = []
        for title, *cells in zip(self.header, *self.rows, strict=True):
            estimates = [cell for cell in cells if isinstance(cell, Mapping)]
            if not estimates:
                columns.append([title, *cells])
            for part, suffix in _PARTS.items():
                if any(part in one for one in estimates):
                    columns.append([title + suffix, *(cell.get(part) if cell else None for cell in cells)])
        return list(map(list, zip(*columns, strict=True)))


def paper_tables(metrics: Mapping[str, Any]) -> dict[str, Table]:
    """By the name of its file, each table that has rows."""
    tables = {name: _characteristics(own) for name, own in metrics.get("characteristics", {}).items() if own["columns"]}
    tables["classes"] = Table(
        ["Class", "Images", "Recall (sensitivity)", "Specificity", "Precision", "F1", "AUC"],
        [
            [name, own["sensitivity"]["n"], *map(own.get, ("sensitivity", "specificity", "ppv", "f1", "auc"))]
            for name, own in metrics.get("per_class", {}).items()
        ],
    )
    tables["calibration"] = Table(
        ["Class", "Calibration slope", "Calibration intercept"],
        [
            [name, *(_without_p(own[key]) for key in ("slope", "intercept"))]
            for name, own in metrics.get("calibration", {}).items()
        ],
    )
    if "three_models" in metrics:
        tables["models"] = _three_models(metrics["three_models"]["by_class"])
    if "covariates" in metrics:
        tables["odds-ratios"] = _odds_ratios(metrics["covariates"])
    if "readers" in metrics:
        tables |= _readers(metrics["readers"])
    return {name: table for name, table in tables.items() if table.rows}


def _without_p(estimate: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in estimate.items() if key != "p"}


def _of_class(text: str, name: str, classes: Mapping[str, Any]) -> str:
    return f"{text} ({name})" if len(classes) > 1 else text


def _characteristics(table: Mapping[str, Any]) -> Table:
    def rows(column: str, own: Mapping[str, Any]) -> Iterator[list[Any]]:
        test = [own["p"] if own["p"] is None else p_value(own["p"]), own["test"]]
        if "quartiles" in own:
            medians = [three and "{1:.4g} ({0:.4g} to {2:.4g})".format(*three) for three in own["quartiles"]]
            yield [f"{column}, median (quartiles)", *medians, *test]
        for level, counts in own.get("counts", {}).items():
            known = np.subtract(table["sizes"], own["missing"])
            shares = [
                f"{count} ({count / all_:.0%})" if all_ else "0" for count, all_ in zip(counts, known, strict=True)
            ]
            yield [f"{column}: {level}", *shares, *test]
            test = [None, None]
        if own["missing"][0]:
            yield [f"{column}: missing", *own["missing"], None, None]

    header = [f"{name} (n={size})" for name, size in zip(["All", *table["names"]], table["sizes"], strict=True)]
    body = [row for column, own in table["columns"].items() for row in rows(table["titles"].get(column, column), own)]
    return Table(["", *header, "p", "Test"], body)


def _three_models(by_class: Mapping[str, Any]) -> Table:
    rows = [
        [_of_class(model.capitalize(), name, by_class), *map(figures.get, _THREE)]
        for name, own in by_class.items()
        for model, figures in (own["models"] | own["differences"]).items()
    ]
    return Table(["Model", "AUC", "Sensitivity", "Specificity"], rows)


def _odds_ratios(covariates: Mapping[str, Any]) -> Table:
    model, fitted = CombinedModel.read(covariates["model"]), covariates.get("odds_ratios")
    terms = [(name, variable.spread) for variable in model.variables for name in variable.names]
    terms.insert(0, ("Imaging score, per unit of log-odds", 1))
    kinds = {"alone": "Alone", "clinical": "With the other covariates", "combined": "With the imaging score too"}
    kinds = kinds if fitted else {}
    if len(terms) < 3:
        kinds.pop("clinical", None)
    weights, rows = model.weights[COMBINED], []
    for name, (place, (term, spread)) in product(weights, enumerate(terms)):
        stored = float(np.exp(np.clip(weights[name][place + 1] / spread, -50, 50)))
        rows.append([_of_class(term, name, weights), *(fitted[name][kind][place] for kind in kinds if fitted), stored])
    return Table(["Odds ratio", *kinds.values(), "In the saved model"], rows)


def _readers(readers: Mapping[str, Any]) -> dict[str, Table]:
    overall, cuts = [], []
    for column, reader in readers["each"].items():
        for name, own in reader["by_class"].items():
            title = _of_class(column, name, reader["by_class"])
            aucs = own["reader"].get("auc"), own["model"].get("auc"), own["model_minus_reader"].get("auc")
            overall.append([title, own["n"], *aucs, *map(own["model"].get, _THREE[1:])])
            for cut, one in own["cuts"].items():
                figures = [one[side][figure] for side in ("reader", "model_minus_reader") for figure in _THREE[1:]]
                cuts.append([f"{title}: {cut}", *figures, one["kappa_with_model"], one["kappa_with_reference"]])
    aucs_header = ["Reader's AUC", "Model's AUC", "Model minus reader"]
    gaps = [f"{figure}, model minus reader" for figure in ("Sensitivity", "Specificity")]
    agreement = [
        [f"{one['first']} and {one['second']}", one["n"], "quadratic" if one["weighted"] else "none", _kappa(one)]
        for one in readers["agreement"]
    ]
    return {
        "readers": Table(["Reader", "Images", *aucs_header, "Model's sensitivity", "Model's specificity"], overall),
        "reader-cuts": Table(
            ["Reader", "Sensitivity", "Specificity", *gaps, "Kappa with the model", "Kappa with the reference"], cuts
        ),
        "agreement": Table(["Agreement of", "Images", "Weights", "Kappa"], agreement),
    }


def _kappa(agreement: Mapping[str, Any]) -> dict[str, Any]:
    return {key: agreement[key] for key in ("value", "low", "high")}
