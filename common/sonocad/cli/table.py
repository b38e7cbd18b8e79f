"""The options that say how to read a table, for every command that reads one."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from sonocad.cli.options import parse_pairs
from sonocad.errors import Refusal

Table = Callable[[], dict[str, Any]]
"""Gives the options as settings. A command calls it inside its job, where a refusal is caught."""

_Several = list[str] | None
_OPTIONS = {
    "columns": Annotated[
        _Several, typer.Option("--column", metavar="OURS=YOURS", help="Your name for a column: patient=MRN.")
    ],
    "images": Annotated[Path | None, typer.Option(metavar="DIR", help="Find each row's scans in this folder tree.")],
    "pattern": Annotated[
        str | None, typer.Option(metavar="TEXT", help='What a path under --images says: "*_{patient}_{side}.png".')
    ],
    "encoding": Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of a CSV file that is not Unicode: cp1250.")
    ],
    "sheet": Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")],
    "label": Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that holds the classes.")],
    "normal": Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class without disease. Default: normal or healthy.")
    ],
    "mask_value": Annotated[
        str | None, typer.Option(metavar="TEXT", help="The label to take from the masks: a number, a name or a colour.")
    ],
    "structures": Annotated[
        _Several,
        typer.Option("--structure", metavar="NAME[=VALUE]", help="A label of the masks to outline apart: nerve=1."),
    ],
    "merge": Annotated[_Several, typer.Option(metavar="OLD=NEW", help="Count one class as another.")],
    "drop": Annotated[_Several, typer.Option(metavar="CLASS", help="Leave out the rows of a class.")],
    "where": Annotated[
        _Several, typer.Option(metavar="COLUMN=VALUE", help="Keep only the rows with this value: joint=MCP.")
    ],
}
_PAIRS = {"columns": "--column", "merge": "--merge", "where": "--where"}


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put these options in the place of a command's parameter `table`. Typer has no groups of options."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, table=lambda: {name: _setting(name, value) for name, value in given.items() if value})

    own = [one for one in inspect.signature(command).parameters.values() if one.name != "table"]
    kind = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, kind, default=None, annotation=hint) for name, hint in _OPTIONS.items()]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return with_options


def _setting(name: str, value: Any) -> Any:
    if name == "mask_value" and value.isdecimal():
        return int(value)
    if name == "structures":
        structures = parse_pairs("--structure", [item if "=" in item else f"{item}={item}" for item in value])
        if len(structures) < len(value):
            raise Refusal("Two structures have the same name. Give each --structure its own.")
        return structures
    return parse_pairs(_PAIRS[name], value) if name in _PAIRS else value
