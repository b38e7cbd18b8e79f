"""Drawing a plot once, for a page and for a journal."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sonocad.report.html import data_url

COLOURS = ("#14609e", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
FOLDER = "plots"

_STYLE: Any = {
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # a class may be called $5
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "sonocad",
}


def draw(folder: Path, name: str, paint: Callable[[Any], None], *, size: tuple[float, float] = (3.4, 3.1)) -> str:
    """Save what `paint` puts on its axes as vector files, a journal's column wide by default. Gives the SVG's URL."""
    from matplotlib import cycler, rc_context  # type: ignore[attr-defined]
    from matplotlib.figure import Figure

    (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    with rc_context(_STYLE | {"axes.prop_cycle": cycler(color=COLOURS)}), warnings.catch_warnings():
        # Of glyphs that the font lacks, which a browser finds elsewhere, and of names too long for the layout.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure(figsize=size, layout="constrained")
        paint(figure.subplots())
        figure.savefig(stream := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")
        figure.savefig(folder / FOLDER / f"{name}.pdf", metadata={"CreationDate": None})
    (folder / FOLDER / f"{name}.svg").write_bytes(stream.getvalue())
    return data_url(stream.getvalue(), "svg+xml")
