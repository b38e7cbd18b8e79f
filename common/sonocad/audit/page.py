"""The audit as one offline page of thumbnails, without paths or identifiers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from sonocad.audit.cohort import Audit
from sonocad.audit.findings import Finding, counted
from sonocad.cohort import Case
from sonocad.errors import ImageError
from sonocad.images import load_image
from sonocad.parallel import each
from sonocad.report import html
from sonocad.report.galleries import redacted_picture

GENERATOR = '<meta name="generator" content="sonocad check">'
"""How a later check knows the page for its own."""

MOST_PICTURES = 24
"""For one finding."""

_MOST_IN_GROUP = 4
_SIDE = 256


def write_page(path: Path, cases: Sequence[Case], audit: Audit) -> list[Case]:
    """Write the page, and give the cases that it names."""
    sections = [(finding, _sample(finding)) for finding in audit.errors + audit.warnings]
    shown = sorted({index for _, groups in sections for group in groups for index in group})
    html.write_page(
        path,
        "check",
        audit=audit,
        cases=cases,
        sections=sections,
        pictures=dict(zip(shown, each(_thumbnail, [cases[index] for index in shown]), strict=True)),
        counted=counted,
        generator=GENERATOR,
    )
    return [cases[index] for index in shown]


def _sample(finding: Finding) -> list[Sequence[int]]:
    """Groups from all over the cohort, since a table is often sorted by class or site."""
    groups = [group[:_MOST_IN_GROUP] for group in finding.groups]
    count = min(len(groups), MOST_PICTURES)
    while True:
        chosen = [groups[index * len(groups) // count] for index in range(count)]
        if sum(map(len, chosen)) <= MOST_PICTURES:
            return chosen
        count -= 1


def _thumbnail(case: Case) -> str | None:
    if not case.pixel_digest:
        return None
    try:
        scan = load_image(case.image, case.frame)
    except ImageError:
        return None
    picture = redacted_picture(scan)
    picture.thumbnail((_SIDE, _SIDE))
    if case.mask_box:
        corners = np.multiply(case.mask_box, picture.width / scan.header.shape[1])
        ImageDraw.Draw(picture).rectangle(corners.tolist(), outline="#35d07f", width=2)
    return html.jpeg_url(picture)
