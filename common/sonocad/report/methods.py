"""The methods paragraph, and the facts that reporting guidelines ask for, from a run's real settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2.sandbox import SandboxedEnvironment

from sonocad import __version__
from sonocad.evaluation.bootstrap import RESAMPLES
from sonocad.networks import Model

TEMPLATE = Path("docs/methods.jinja")


@dataclass(frozen=True)
class Method:
    """A bundle's own account of how a model is made, with the run's settings filled in."""

    text: str
    settings: Mapping[str, Any]
    versions: Mapping[str, str]

    @classmethod
    def of(
        cls, bundle: Path, description: str, model: Model, settings: Mapping[str, Any], versions: Mapping[str, str]
    ) -> "Method":
        """Without a template or without the settings of its training, a model has only its bundle's description."""
        if settings and (bundle / TEMPLATE).is_file():
            template = SandboxedEnvironment().from_string((bundle / TEMPLATE).read_text(encoding="utf-8"))
            description = " ".join(template.render(settings, outputs=model.outputs, task=model.task).split())
        return cls(description, settings, versions)


def methods_paragraph(method: Method, metrics: Mapping[str, Any]) -> str:
    versions = method.versions
    return " ".join(
        filter(
            None,
            [
                metrics["design"],
                method.text,
                _operating_point(metrics),
                _intervals(metrics),
                f"The software was sonocad {__version__}, with MONAI {versions['monai']}, PyTorch {versions['torch']} "
                f"and scikit-learn {versions['scikit-learn']}.",
            ],
        )
    )


def checklist(method: Method, metrics: Mapping[str, Any]) -> list[tuple[str, str | None, str | None]]:
    """Each topic with what the run knows of it, and what only the authors can add."""
    classes = ", ".join(metrics["classes"])
    left_out = "; ".join(f"{count} rows {reason}" for reason, count in metrics["left_out"].items())
    size = f"{metrics['images']} images" + (f" of {metrics['patients']} patients" if metrics["patients"] else "")
    outputs = {"per_image": f"A probability for each of: {classes}.", "outlines": "An outline.", "boxes": "A box."}
    external = "folds" not in metrics
    return [
        ("Aim and intended use", None, "The clinical question, the users, and the place in the care pathway."),
        ("Study design", metrics["design"], "Whether it was prospective or retrospective."),
        ("Data sources", "Simulated scans." if metrics["simulated"] else None, "Centres, setting and dates."),
        ("Eligibility", f"Left out here: {left_out or 'none'}.", "Inclusion criteria, and all earlier exclusions."),
        ("Acquisition", None, "Scanners, probes or sequences, protocol and operators."),
        ("De-identification", None, "How the scans and the table were de-identified."),
        ("Reference standard", classes and f"The classes were {classes}.", "Their definition, source and blinding."),
        ("Annotation", None, "Who annotated, with what instructions, and how well annotators agreed."),
        ("Sample size", f"{size} were tested.", "Why this number is enough."),
        ("Missing data", f"{metrics['failed']} images could not be used. Nothing was imputed.", None),
        ("Partitions", metrics["separation"], None),
        ("Preprocessing, model and training", "See the methods paragraph, and the settings below.", None),
        ("Class imbalance", "Classes were neither resampled nor reweighted.", None),
        ("Model output", " ".join(text for part, text in outputs.items() if part in metrics), None),
        ("Calibration and threshold", _operating_point(metrics) or "None: the model does not classify.", None),
        ("Uncertainty", _intervals(metrics), None),
        (
            "Subgroups and fairness",
            f"Reported by: {', '.join(metrics['subgroups']) or 'none'}.",
            "Age, sex and other characteristics, if they were not columns of the table.",
        ),
        ("Failure analysis", "The worst cases are shown above.", "What they have in common."),
        (
            "External testing",
            "This report; see Partitions." if external else "None in this report.",
            "How these patients differ from the training cohort." if external else "Use `sonocad evaluate`.",
        ),
        ("Ethics and patient involvement", None, "Approval, consent, and any involvement of patients or the public."),
        ("Registration, protocol and funding", None, "Also conflicts of interest."),
        ("Availability", f"sonocad {__version__} is under Apache-2.0.", "Where the data and the model can be had."),
    ]


def _operating_point(metrics: Mapping[str, Any]) -> str:
    if "per_image" not in metrics:
        return ""
    text = "Probabilities were calibrated by one scale and a bias for each class, without the tested cases. "
    text = text if metrics["calibrated"] else "Probabilities were not calibrated, since no cases were held out for it. "
    if metrics["positive"] is None:
        return text + "The likeliest class was called."
    low, high = metrics["per_image"]["thresholds"]
    values = f"{low:.2f}" if round(low, 2) == round(high, 2) else f"{low:.2f} to {high:.2f}, by fold"
    return text + f"A scan was called {metrics['positive']} from a score of {values}."


def _intervals(metrics: Mapping[str, Any]) -> str:
    return (
        f"95% intervals are bias-corrected and accelerated, with a small-sample widening, from {RESAMPLES:,} "
        f"bootstrap resamples of whole {metrics['grouped_by']}s, with duplicates kept together."
    )
