"""Offline pages."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sonocad import __version__
from sonocad.files import atomic
from sonocad.report import wording

_PAGES = Environment(loader=PackageLoader("sonocad.report", "templates"), autoescape=True, undefined=StrictUndefined)


def write_page(path: Path, template: str, **content: Any) -> None:
    page = _PAGES.get_template(f"{template}.html.jinja").render(wording=wording, version=__version__, **content)
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def data_url(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
