"""Offline pages."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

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


def jpeg_url(image: Image.Image) -> str:
    image.save(stream := io.BytesIO(), "JPEG", quality=85, subsampling=0)  # full colour, for thin outlines
    return data_url(stream.getvalue(), "jpeg")
