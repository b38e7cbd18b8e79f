"""The figures of metrics.json that may be passed on."""

import re
from collections.abc import Mapping
from typing import Any

from sonocad.evaluation.scoring import SECTIONS

_COUNTS = ("images", "patients", "excluded", "failed", "out_of_scope", "failed_outlines", "unfamiliar")


def public_metrics(metrics: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keep only the figures over the whole cohort.

    Subgroups name sites, percentiles are single cases' scores, and the reasons for leaving rows out quote the table.

    Args:
        settings: those of the training, whose date or column `design` may quote.
    """
    design = metrics["design"]
    for key, instead in ("test_from", "a fixed date"), ("hold_out", "value of one column"):
        if settings.get(key):
            design = re.sub(rf"(?<=at |ch ){re.escape(settings[key])}", instead, design)
    return {
        **{key: metrics[key] for key in ("simulated", "positive", "grouped_by")},
        **{key: metrics.get(key, 0) for key in _COUNTS},
        **{key: {"figures": metrics[key]["figures"]} for key in (*SECTIONS, "per_patient") if key in metrics},
        "design": design,
        "cautions": metrics.get("cautions", []),
    }
