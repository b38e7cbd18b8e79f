"""The model card."""

from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from sonocad.evaluation.scoring import SECTIONS
from sonocad.integrations.packs.per_case import per_case_numbers
from sonocad.networks import Model
from sonocad.report import wording


def write_card(model: Model, metrics: dict[str, Any], **facts: Any) -> str:
    environment = Environment(
        loader=PackageLoader("sonocad.integrations.packs", "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = wording.as_markdown
    sections_by_unit: dict[str, tuple[str, ...]] = {"": SECTIONS}
    if metrics.get("patients") != metrics.get("images"):
        sections_by_unit[", per patient"] = ("per_patient",)
    figures = {
        wording.as_markdown(wording.figure_name(name)) + unit: figure
        for unit, keys in sections_by_unit.items()
        for key in keys
        for name, figure in metrics.get(key, {}).get("figures", {}).items()
    }
    return environment.get_template("card.md.jinja").render(
        model=model, metrics=metrics, figures=figures, per_case=list(per_case_numbers(model)), wording=wording, **facts
    )


def front_matter(model: Model, *, apache: bool) -> str:
    """Write what Hugging Face reads from the top of README.md. It holds no text of the user's."""
    kinds = {"mask": "image-segmentation", "boxes": "object-detection", "probabilities": "image-classification"}
    tasks = [kind for output, kind in kinds.items() if output in model.outputs]
    other = {"license": "other", "license_name": "see-license-file", "license_link": "LICENSE"}
    fields = {"library_name": "monai", "pipeline_tag": tasks[0], "tags": ["monai", "medical", "sonocad", *tasks[1:]]}
    return f"---\n{yaml.safe_dump(({'license': 'apache-2.0'} if apache else other) | fields)}---\n"
